//! Convolution and pooling layers.
