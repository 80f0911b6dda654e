//! The environment variables. They are read once, so each case is a process.

use std::process::Command;

use cudarc::driver::result;

use crate::client::{Gpu, compile, function};

/// What `child` prints, to both of its outputs, under one setting.
fn output_with(name: &str, value: &str) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["settings::child", "--exact", "--ignored", "--nocapture"])
        .env(format!("GRADWRIGHT_EMULATOR_{name}"), value)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
#[ignore = "the other test here runs it"]
fn child() {
    result::init().unwrap();
    println!("{} devices", result::device::get_count().unwrap());
    let gpu = Gpu::new();
    let source = r#"extern "C" __global__ void k(int* x) {
      __shared__ int s[128]; int t = threadIdx.x; s[4 * t] = x[2 * t]; __syncthreads(); x[2 * t] = s[4 * (31 - t)]; }"#;
    let x = gpu.upload(&[0; 256]);
    gpu.run(function(&compile(source, "sm_90"), "k").unwrap(), 1, 32, &[x]).unwrap();
    assert_eq!(gpu.download::<i32>(x, 2), [0, 0]);
}

#[test]
fn each_variable_takes_effect() {
    for (name, value, wanted) in [
        ("DEVICES", "0", "CUDA_ERROR_NO_DEVICE"),
        ("DEVICES", "3", "3 devices"),
        ("DEVICES", "many", "must be a whole number"),
        ("MEMORY", "1000", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("DRIVER", "12080", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        ("CAPABILITY", "80", "sm_90 is too new"),
        ("COUNTS", "1", "launches=1 products=0 convolutions=0 modules=1 allocations=1 waits=2 "),
        ("COUNTS", "1", "bytes_to_device=1024 bytes_overlapped=0 bytes_to_host=8 "),
        ("COUNTS", "1", "sectors_per_request=8.00 bank_conflicts_per_request=3.00"),
    ] {
        let output = output_with(name, value);
        assert!(output.contains(wanted), "{name}={value} gave {output}");
    }
}
