"""The detectors that turncue is compared with."""
