"""`turncue review`: a local page on which people check the most doubtful labels."""
