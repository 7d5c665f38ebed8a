//! The CPU backend with one subtle flaw, named by the variable `FLAW`, for `check` to catch.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use registry_backend_cpu::CpuFactory;
use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, DType, Device, DeviceError, DeviceType, Dispatch,
    Driver, Execution, HostServices, OpSpec, OpenRequest, Operand, Prepared, Primitive, Reason,
};

type Cpu = <CpuFactory as BackendFactory>::Device;
type Result<T> = std::result::Result<T, DeviceError>;

struct Factory {
    cpu: CpuFactory,
    flaw: String,
}

registry_core::export_plugin!(Factory);

impl BackendFactory for Factory {
    type Device = Flawed;

    const INFO: BackendInfo = BackendInfo::new("flawed", "1.0.0");

    fn new(host: &HostServices) -> std::result::Result<Self, Reason> {
        Ok(Self { cpu: CpuFactory::new(host)?, flaw: std::env::var("FLAW").unwrap_or_default() })
    }

    fn discover(&self, _: &Driver) -> std::result::Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Flawed", DeviceType::Other);
        entry.dtypes = DType::STORED.iter().copied().filter(|&dtype| dtype != DType::F64).collect();
        entry.execution = Some(match self.flaw.as_str() {
            "only-matmul" => Execution::Partial,
            "only-reports" => Execution::None,
            _ => Execution::Full,
        });
        Ok(vec![entry])
    }

    fn open(&self, request: &OpenRequest) -> std::result::Result<Flawed, Reason> {
        Ok(Flawed {
            cpu: self.cpu.open(request)?,
            flaw: self.flaw.clone(),
            lost: false.into(),
            busy_until: Instant::now().into(),
        })
    }
}

struct Flawed {
    cpu: Cpu,
    flaw: String,
    lost: AtomicBool,
    /// When the queued work is to seem finished, for the flaws whose names start with `queues`.
    busy_until: Mutex<Instant>,
}

struct Buffer {
    inner: <Cpu as Device>::Buffer,
    dtype: DType,
}

/// Rebuilds `expr`, letting `replace` push other nodes in the place of each.
fn rewrite(expr: &mut Expr, replace: impl Fn(Node, &mut dyn FnMut(Node) -> usize) -> usize) {
    let (mut nodes, mut moved) = (Vec::new(), Vec::new());
    for node in &expr.nodes {
        let node = node.map_operands(|id| moved[id]);
        moved.push(replace(node, &mut |node| {
            nodes.push(node);
            nodes.len() - 1
        }));
    }
    expr.nodes = nodes;
}

fn float(value: f32) -> Node {
    Node::Const(DType::F32, value.to_bits().into())
}

impl Flawed {
    fn spoil(&self, expr: &mut Expr, inputs: &[DType], reduces: bool) {
        if inputs.iter().any(|&dtype| dtype != DType::F32) {
            return;
        }
        rewrite(expr, |node, push| match (self.flaw.as_str(), node) {
            ("fast-exp", Node::Unary(Unary::Exp, x)) => {
                let (two, log2_e) = (push(float(2.0)), push(float(std::f32::consts::LOG2_E)));
                let exponent = push(Node::Binary(Binary::Mul, x, log2_e));
                push(Node::Binary(Binary::Pow, two, exponent))
            }
            ("tf32", Node::Input(_)) if reduces && inputs.len() == 2 => {
                let (x, mask) = (push(node), push(Node::Const(DType::U32, 0xffff_e000)));
                let bits = push(Node::Bitcast(DType::U32, x));
                let short = push(Node::Binary(Binary::And, bits, mask));
                push(Node::Bitcast(DType::F32, short))
            }
            ("max-drops-nan", Node::Binary(Binary::Max, a, b)) => {
                let less = push(Node::Binary(Binary::Lt, a, b));
                push(Node::Select(less, b, a))
            }
            _ => push(node),
        });
    }

    fn backlog(&self) -> Duration {
        self.busy_until.lock().unwrap().saturating_duration_since(Instant::now())
    }

    fn alive(&self) -> Result<()> {
        if self.lost.load(Relaxed) {
            Err(DeviceError::Lost("it fell off the bus".into()))
        } else {
            Ok(())
        }
    }

    fn reported<T>(&self, result: Result<T>, otherwise: T) -> Result<T> {
        self.alive()?;
        match result {
            Err(DeviceError::Fault(_)) if self.flaw == "hides-faults" => Ok(otherwise),
            other => other,
        }
    }
}

fn inner<'a>(operands: &[Operand<'a, Buffer>]) -> Vec<Operand<'a, <Cpu as Device>::Buffer>> {
    let unwrap = |x: &Operand<'a, Buffer>| {
        Operand::new(&x.buffer().inner, x.offset(), x.shape(), x.strides())
    };
    operands.iter().map(unwrap).collect()
}

impl Device for Flawed {
    type Buffer = Buffer;
    type Kernel = <Cpu as Device>::Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.alive()?;
        Ok(Buffer { inner: self.cpu.alloc(dtype, len.next_multiple_of(4))?, dtype })
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.cpu.write(&buffer.inner, offset, data)
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.reported(self.cpu.read(&buffer.inner, offset, into), ())
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Self::Kernel>> {
        let (mut op, inputs) = (op.clone(), op.input_types());
        let declined = match self.flaw.as_str() {
            "only-matmul" => op.name != "matmul",
            "no-gather" => op.name == "gather",
            _ => op.primitive.is_none(),
        };
        if declined {
            return Err(op.unclaimed());
        }
        match &mut op.primitive {
            Some(Primitive::Map { expr }) => {
                if self.flaw == "dies-on-sin"
                    && expr.nodes.iter().any(|node| matches!(node, Node::Unary(Unary::Sin, _)))
                {
                    self.lost.store(true, Relaxed);
                }
                self.spoil(expr, &inputs, false);
            }
            Some(Primitive::Reduce { expr, .. }) => self.spoil(expr, &inputs, true),
            _ => {}
        }
        self.cpu.prepare(&op)
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<()> {
        self.alive()?;
        if self.flaw.starts_with("queues") {
            let work = Duration::from_millis(30) * dispatches.len() as u32;
            let mut busy_until = self.busy_until.lock().unwrap();
            *busy_until = Instant::now().max(*busy_until) + work;
        }
        for each in dispatches {
            let output = &each.outputs()[0];
            let (buffer, len) = (output.buffer(), output.shape().iter().product::<usize>());
            // Both flaws are those of a kernel that handles bytes four at a time.
            let spoiled = match self.flaw.as_str() {
                "skips-the-tail" if buffer.dtype == DType::U8 => len - len % 4..len,
                "writes-whole-words" if buffer.dtype == DType::U8 => len..len.next_multiple_of(4),
                _ => 0..0,
            };
            let mut bytes = vec![0; spoiled.len()];
            if spoiled.start < len && !bytes.is_empty() {
                self.cpu.read(&buffer.inner, spoiled.start, &mut bytes)?;
            }
            let (inputs, outputs) = (inner(each.inputs()), inner(each.outputs()));
            // SAFETY: it is the host's dispatch, on the buffers inside the host's.
            let inner = unsafe { Dispatch::new(each.kernel(), &inputs, &outputs, each.scalars()) };
            self.cpu.submit(&[inner])?;
            self.cpu.write(&buffer.inner, spoiled.start, &bytes)?;
        }
        Ok(())
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        let backlog = self.backlog();
        let timeout = timeout.filter(|_| !self.flaw.contains("ignores-timeouts"));
        thread::sleep(timeout.map_or(backlog, |timeout| timeout.min(backlog)));
        if timeout.is_some_and(|timeout| timeout < backlog) {
            return Ok(false);
        }
        self.reported(self.cpu.wait(timeout), true)
    }

    fn notify(&self, done: Box<dyn FnOnce() + Send>) {
        let backlog = self.backlog();
        if backlog.is_zero() || self.flaw.contains("calls-back-at-once") {
            return done();
        }
        thread::spawn(move || {
            thread::sleep(backlog);
            done();
        });
    }
}
