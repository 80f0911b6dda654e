//! A stand-in for `libcuda.so`, cuBLAS and cuDNN, for testing CUDA code with no GPU.
//!
//! PTX is parsed (`ptx`), decoded once for each kernel (`decode`, `alu`), and run a warp at a time (`execute`) on
//! memory that checks every access (`memory`). `driver`, `cublas` and `cudnn` hold the exported C functions.
//!
//! Work runs at the moment it is queued. Clocks record what each stream is known to have waited for, so an order
//! that holds only by luck is refused. So is any instruction, modifier or operand that the decoder does not know.

mod alu;
mod counts;
mod cublas;
mod cudnn;
mod decode;
mod driver;
mod error;
mod execute;
mod lanes;
mod memory;
mod nccl;
mod ptx;
mod settings;
#[cfg(test)]
mod tests;
