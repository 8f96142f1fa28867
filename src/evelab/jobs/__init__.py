"""From a dataset to a result, one file a job."""
