"""Files and folders, local or in a bucket, and replacing a result among them safely."""
