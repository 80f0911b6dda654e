//! Rules for normalisation, softmax and cross-entropy.
