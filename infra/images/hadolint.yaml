# Debian drops old versions of a package, so a pin would soon break the build.
ignored: [DL3008]
