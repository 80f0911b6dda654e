//! The line of JSON that a timed run ends with.

use gradwright::{Counts, DType, Device};

use crate::run::Run;
use crate::timing::Timing;
use crate::workloads::Workload;

pub fn line(
    workload: Workload,
    run: &Run<'_>,
    timing: &Timing,
    work: Counts,
    card: Option<&str>,
) -> String {
    let seconds = timing.median_seconds();
    let text = |value: &dyn ToString| serde_json::Value::from(value.to_string()).to_string();
    let mut fields = vec![
        ("workload", text(&workload.name())),
        ("peer", text(&"gradwright")),
        ("threads", gradwright::threads().to_string()),
        ("ms_per_step", format!("{:.4}", 1e3 * seconds)),
        ("steps", timing.steps.to_string()),
    ];
    if (run.device, run.precision, run.small) != (Device::Cpu, DType::F32, false) {
        fields.extend([
            ("device", text(&run.device)),
            ("precision", text(&run.precision)),
            ("small", run.small.to_string()),
        ]);
    }
    if let Workload::Gpt2 = workload {
        let tokens: usize = workload.input(run.small).iter().product();
        fields.push(("tokens_per_second", format!("{:.1}", tokens as f64 / seconds)));
    }
    if run.device != Device::Cpu {
        let counts = [
            ("launches", work.launches),
            ("bytes", work.bytes),
            ("transfers", work.uploads + work.downloads),
            ("transferred_bytes", work.transferred_bytes),
            ("waits", work.waits),
        ];
        fields.extend(counts.map(|(name, count)| (name, count.to_string())));
    }
    if let Some((card, memory)) = card.zip(run.device.memory()) {
        let mib = |bytes: usize| format!("{:.1}", bytes as f64 / f64::from(1 << 20));
        fields.extend([
            ("card", text(&card)),
            ("peak_mib", mib(memory.peak_in_use)),
            ("held_mib", mib(memory.peak_held)),
        ]);
    }
    let fields: Vec<_> =
        fields.iter().map(|(name, value)| format!(r#""{name}": {value}"#)).collect();
    format!("{{{}}}", fields.join(", "))
}
