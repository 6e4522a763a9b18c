"""One reader for each form in which data comes. Each gives a `LabelledData`."""
