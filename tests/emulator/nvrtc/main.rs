//! Plain cudarc code and NVIDIA's compiler, against the emulator.

// Nearly every line is a foreign call, on handles and buffers that the test has just made.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod client;
mod cublas;
mod driver;
mod kernels;
mod maths;
mod nccl;
mod planted;
mod settings;
mod tensor_cores;
