//! `cublasGemmStridedBatchedEx`, against loops over the manual's definition.

use cudarc::cublas::sys::cublasComputeType_t::{self as Compute, *};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::cublasStatus_t::{self as Status, *};
use cudarc::cublas::sys::cudaDataType_t::{self as DataType, *};
use cudarc::cublas::{result, sys};
use cudarc::driver::sys::CUresult::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_FAILED};

use crate::client::{Gpu, argument, assert_refused, small_numbers, to_bf16};

const M: usize = 5;
const N: usize = 3;
const K: usize = 4;

/// Two products, with gaps between the columns and between the matrices.
#[derive(Clone, Copy)]
struct Call {
    types: (DataType, DataType, Compute),
    transposed: [bool; 2],
    addresses: [u64; 3],
    leading: [i32; 3],
    strides: [i64; 3],
    beta: f32,
    math: sys::cublasMath_t,
}

fn upload(gpu: &Gpu, values: &[f32], ty: DataType) -> u64 {
    match ty {
        CUDA_R_16BF => gpu.upload(&to_bf16(values)),
        CUDA_R_64F => gpu.upload(&values.iter().map(|&x| f64::from(x)).collect::<Vec<_>>()),
        _ => gpu.upload(values),
    }
}

impl Call {
    fn new(gpu: &Gpu, types: (DataType, DataType, Compute)) -> Call {
        let addresses = [(1, types.0), (2, types.0), (3, types.1)]
            .map(|(seed, ty)| upload(gpu, &small_numbers(seed, 80), ty));
        let math = sys::cublasMath_t::CUBLAS_DEFAULT_MATH;
        Call {
            types,
            transposed: [false; 2],
            addresses,
            leading: [6, 5, 7],
            strides: [40, 25, 30],
            beta: 3.0,
            math,
        }
    }

    fn run(&self, gpu: &Gpu) -> Status {
        let Call {
            types: (input, output, compute), addresses: [a, b, c], leading, strides, ..
        } = *self;
        let [transa, transb] =
            self.transposed.map(|transposed| if transposed { CUBLAS_OP_T } else { CUBLAS_OP_N });
        let (singles, doubles) = ([2.0, self.beta], [2.0, f64::from(self.beta)]);
        let scalar = |i: usize| {
            if input == CUDA_R_64F { argument(&doubles[i]) } else { argument(&singles[i]) }
        };
        let handle = result::create_handle().unwrap();
        unsafe {
            result::set_stream(handle, gpu.stream.cast()).unwrap();
            sys::cublasSetMathMode(handle, self.math).result().unwrap();
            let workspace = gpu.alloc(1024);

            sys::cublasSetWorkspace_v2(handle, workspace as _, 1024).result().unwrap();
            #[rustfmt::skip]
            let status = sys::cublasGemmStridedBatchedEx(
                handle, transa, transb, M as i32, N as i32, K as i32,
                scalar(0), a as _, input, leading[0], strides[0], b as _, input, leading[1], strides[1],
                scalar(1), c as _, output, leading[2], strides[2],
                2, compute, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            );
            result::destroy_handle(handle).unwrap();
            status
        }
    }
}

const SINGLE: (DataType, DataType, Compute) = (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);

#[test]
fn products_are_column_major_in_every_type() {
    let gpu = Gpu::new();
    let all_types = [
        SINGLE,
        (CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F),
        (CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F),
        (CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F),
    ];
    for (types, flips) in
        all_types.into_iter().flat_map(|types| (0..4).map(move |flips| (types, flips)))
    {
        let call = Call { transposed: [flips & 1 != 0, flips & 2 != 0], ..Call::new(&gpu, types) };
        assert_eq!(call.run(&gpu), CUBLAS_STATUS_SUCCESS);
        let [a, b, mut c] = [1, 2, 3].map(|seed| small_numbers(seed, 80));
        for (batch, i, j) in (0..2 * M * N).map(|index| (index / (M * N), index % M, index / M % N))
        {
            let a = |k| a[40 * batch + if call.transposed[0] { k + 6 * i } else { i + 6 * k }];
            let b = |k| b[25 * batch + if call.transposed[1] { j + 5 * k } else { k + 5 * j }];
            let c = &mut c[30 * batch + i + 7 * j];
            *c = 2.0 * (0..K).map(|k| a(k) * b(k)).sum::<f32>() + 3.0 * *c;
        }
        let bytes = 80
            * [(CUDA_R_16BF, 2), (CUDA_R_32F, 4), (CUDA_R_64F, 8)]
                .iter()
                .find(|size| size.0 == types.1)
                .unwrap()
                .1;
        assert_eq!(
            gpu.download::<u8>(call.addresses[2], bytes),
            gpu.download::<u8>(upload(&gpu, &c, types.1), bytes)
        );
    }
}

#[test]
fn tf32_loses_bits_only_when_it_is_asked_for() {
    let gpu = Gpu::new();
    let fine = 1.0 + 0.5f32.powi(15);
    let addresses = [gpu.upload(&[fine; 80]), gpu.upload(&[1f32; 80]), gpu.alloc(320)];
    let call = Call { addresses, beta: 0.0, ..Call::new(&gpu, SINGLE) };
    for (math, wanted) in
        [(call.math, 8.0 * fine), (sys::cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH, 8.0)]
    {
        assert_eq!(Call { math, ..call }.run(&gpu), CUBLAS_STATUS_SUCCESS);
        assert_eq!(gpu.download::<f32>(addresses[2], 1), [wanted]);
    }
}

#[test]
fn bad_arguments_are_refused() {
    let gpu = Gpu::new();
    let good = Call::new(&gpu, SINGLE);
    let [a, b, c] = good.addresses;
    for (call, status) in [
        (Call { leading: [4, 5, 7], ..good }, CUBLAS_STATUS_INVALID_VALUE),
        (Call { leading: [6, 3, 7], ..good }, CUBLAS_STATUS_INVALID_VALUE),
        (Call { leading: [6, 5, 4], ..good }, CUBLAS_STATUS_INVALID_VALUE),
        (Call { leading: [4, 3, 5], transposed: [true; 2], ..good }, CUBLAS_STATUS_SUCCESS),
        (Call { strides: [40, 0, 30], ..good }, CUBLAS_STATUS_INVALID_VALUE),
        (Call { addresses: [a + 2, b, c], ..good }, CUBLAS_STATUS_INVALID_VALUE),
        (
            Call { types: (CUDA_R_32F, CUDA_R_16BF, CUBLAS_COMPUTE_32F), ..good },
            CUBLAS_STATUS_NOT_SUPPORTED,
        ),
        (
            Call { types: (CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_32F), ..good },
            CUBLAS_STATUS_NOT_SUPPORTED,
        ),
    ] {
        assert_eq!(call.run(&gpu), status);
    }
    let handle = result::create_handle().unwrap();
    assert_eq!(
        unsafe { sys::cublasSetWorkspace_v2(handle, (a + 16) as _, 64) },
        CUBLAS_STATUS_INVALID_VALUE
    );
    gpu.synchronize().unwrap();
}

#[test]
fn bad_memory_is_a_fault() {
    for case in 0..4 {
        let gpu = Gpu::new();
        let good = Call::new(&gpu, SINGLE);
        let [a, b, _] = good.addresses;
        let (call, code, cause) = match case {
            0 => (
                Call { strides: [70, 25, 30], ..good },
                CUDA_ERROR_ILLEGAL_ADDRESS,
                "out of bounds",
            ),
            1 => (
                Call { addresses: [a, b, gpu.alloc(320)], ..good },
                CUDA_ERROR_LAUNCH_FAILED,
                "never written",
            ),
            2 => (Call { strides: [40, 25, 1], ..good }, CUDA_ERROR_LAUNCH_FAILED, "races"),
            _ => (Call { addresses: [a, b, a], ..good }, CUDA_ERROR_LAUNCH_FAILED, "races"),
        };
        assert_eq!(call.run(&gpu), CUBLAS_STATUS_SUCCESS);
        assert_refused(gpu.synchronize(), code, &["cublasGemmStridedBatchedEx", cause]);
    }
}
