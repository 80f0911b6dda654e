#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(rewards: &[Tensor]) -> Tensor {
    let mut discount = 1.0;
    let total: Tensor = rewards
        .iter()
        .map(move |reward| {
            discount *= 0.5;
            reward * discount
        })
        .sum();
    total * discount
}

fn main() {}
