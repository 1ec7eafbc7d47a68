use tenure_kernel::{Context, Probe};

fn unwrap(probe: Probe) -> Context {
    probe.0
}

async fn act(probe: Probe) {
    probe.effect(async {}).await;
}

fn main() {}
