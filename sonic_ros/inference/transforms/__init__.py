"""Transformations of ONNX graphs into the forms that backends run."""
