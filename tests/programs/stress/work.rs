//! Seeded pieces of work whose answers are known.

use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::Thread;
use std::time::Duration;

use registry_host::{Device, Graph, Result};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }
}

/// Does one piece of work. A wrong answer is a panic, and never an error.
pub fn step(device: &Device, random: &mut Random) -> Result<()> {
    let (len, first) = ([1, 257, 20_011][random.below(3)], random.below(1000) as i32);
    let values: Vec<i32> = (0..len).map(|at| first + at as i32 % 997).collect();
    let expect = |found: Vec<i32>, right: fn(i32) -> i32| {
        assert!(found.into_iter().eq(values.iter().copied().map(right)), "a wrong answer");
    };
    let x = device.upload(&values, [len])?;
    match random.below(6) {
        0 => expect((0..40).try_fold(x.clone(), |sum, _| sum.add(&x))?.to_vec()?, |x| 41 * x),
        1 => expect(block_on(x.mul(&x)?.to_vec_async())?, |x| x * x),
        2 => {
            let graph = Graph::new(|x| Ok(vec![x[0].mul(&x[0])?.sub(&x[0])?, x[0].sum()?]));
            let results = graph.run(&[&x])?;
            expect(results[0].to_vec()?, |x| x * x - x);
            assert_eq!(results[1].item::<i32>()?, values.iter().sum::<i32>(), "a wrong sum");
        }
        3 => {
            let negated = x.neg()?;
            while !device.wait_timeout(Duration::from_millis(20))? {}
            expect(negated.to_vec()?, |x| -x);
        }
        4 => {
            // Enough to cross in two pieces.
            let data = values.repeat(1_200_000 / len);
            assert!(device.upload(&data, [data.len()])?.to_vec::<i32>()? == data, "a wrong copy");
        }
        _ => {
            let doubled = x.add(&x)?;
            device.metrics()?;
            device.wait()?;
            expect(doubled.to_vec()?, |x| 2 * x);
        }
    }
    Ok(())
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(std::thread::current())).into();
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::park(),
        }
    }
}
