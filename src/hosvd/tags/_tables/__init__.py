"""Reading tables of labels from delimited text files, and finding their columns by name."""
