//! A Jacobian's rows equal separate backward passes, for every layer.

use gradwright::prelude::*;
use proptest::prelude::*;

use super::{assert_same, zoo};

#[graph]
fn losses(model: &DynLayer, x: &Tensor) -> [Tensor; 3] {
    let y = model.forward(x);
    [y.sin().sum(..), (&y * &y).mean(..), y.narrow(0, 0, 1).cos().sum(..)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, failure_persistence: None, ..Default::default() })]

    #[test]
    fn rows_equal_separate_backward_passes(seed: u64, batch in 1..6usize) {
        gradwright::seed(seed);
        for case in zoo::independent().into_iter().chain(zoo::in_training()) {
            let (model, x) = (&case.model, case.input(batch));
            let pass = forward!(losses(model, &x));
            let mut jacobian = Jacobian::new(model, 3);
            pass.clone().backward(&mut jacobian);
            for loss in 0..3 {
                let mut alone = Grads::new(model);
                pass.clone().select(loss).backward(&mut alone);
                prop_assert_eq!(alone.iter().count(), model.named_params().len());
                for (name, expected) in alone.iter() {
                    let what = format!("{}, loss {loss}, `{name}`", case.name);
                    assert_same(jacobian.row(loss).get(name), expected, &what);
                }
            }
        }
    }
}
