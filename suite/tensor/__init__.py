"""Descriptions of tensors, and the rules for their types and parameters."""

from suite.tensor.info import Status, TensorInfo

__all__ = ["Status", "TensorInfo"]
