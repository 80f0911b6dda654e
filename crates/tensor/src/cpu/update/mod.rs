//! Fused optimizer updates.
