"""Files and built-in data sets to Arrow tables of features, with labels and weights."""
