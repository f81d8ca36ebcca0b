"""The files of readout electronics."""
