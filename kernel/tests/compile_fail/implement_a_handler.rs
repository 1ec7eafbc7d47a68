use tenure_kernel::Handler;

struct Mine;

impl Handler for Mine {}

fn main() {
    let _ = Handler(todo!());
}
