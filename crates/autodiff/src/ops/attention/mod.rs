//! Rules for scaled dot-product attention.
