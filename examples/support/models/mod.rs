//! Real architectures, with PyTorch's parameter names.
