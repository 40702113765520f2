//! Running one function. Its module has no imports, and each call gets a new instance with bounded fuel and
//! memory. So a call reaches nothing, leaves nothing behind, and gives the same result on every node.

use std::sync::OnceLock;

use wasmi::{
    CompilationMode, Config, EnforcedLimits, Engine, ExternType, FuncType, Instance, Memory,
    Module, ResumableCall, Store, StoreLimits, StoreLimitsBuilder, TrapCode, Val, ValType,
};
use withy_model::{Error, Function, Result, Type, Value, limits};

use crate::errors::from_datafusion;
use crate::work_limits::check_cancelled;

/// A call is checked for cancellation each time it has used so much fuel. A module's start function gets this once.
const FUEL_SLICE: u64 = 10_000_000;
const TABLE_ELEMENTS: usize = 100_000;

const MEMORY: &str = "memory";
const ALLOC: &str = "alloc";

#[derive(Debug)]
pub(crate) struct Program {
    pub function: Function,
    pub digest: u64,
    /// Made at the first call.
    module: OnceLock<Result<Module>>,
}

/// One call.
struct Run {
    store: Store<StoreLimits>,
    instance: Instance,
    /// Beside that in the store.
    fuel_left: u64,
}

/// Whether values of the type lie in the module's memory.
fn is_in_memory(ty: Type) -> bool {
    matches!(ty, Type::Text | Type::Bytes)
}

fn wasm_type(function: &Function) -> FuncType {
    let parameters = function.arguments.iter().flat_map(|ty| match ty {
        Type::Int => &[ValType::I64][..],
        Type::Float => &[ValType::F64],
        Type::Bool => &[ValType::I32],
        _ => &[ValType::I32; 2],
    });
    let result = match function.returns {
        Type::Float => ValType::F64,
        Type::Bool => ValType::I32,
        _ => ValType::I64,
    };
    FuncType::new(Vec::from_iter(parameters.copied()), [result])
}

fn check_export(module: &Module, name: &str, wanted: &FuncType) -> Result<()> {
    let spell = |ty: &FuncType| format!("{:?} -> {:?}", ty.params(), ty.results()).to_lowercase();
    let found = match module.get_export(name) {
        Some(ExternType::Func(ty)) if ty == *wanted => return Ok(()),
        Some(ExternType::Func(ty)) => spell(&ty),
        _ => "none".to_owned(),
    };
    Err(Error::invalid(format!(
        "the module must export a function {name} of the type {}, but has {found}",
        spell(wanted)
    )))
}

fn compile(function: &Function) -> Result<Module> {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager)
        .enforced_limits(EnforcedLimits::strict())
        .ignore_custom_sections(true);
    let module = Module::new(&Engine::new(&config), &function.module);
    let module = module.map_err(|cause| {
        Error::invalid(format!("the module is not valid WebAssembly: {cause:.300}"))
    })?;
    if let Some(import) = module.imports().next() {
        return Err(Error::invalid(format!(
            "the module imports {:.60}.{:.60}, and a function may import nothing; in Rust, build for wasm32-unknown-unknown",
            import.module(),
            import.name()
        )));
    }
    check_export(&module, &function.name, &wasm_type(function))?;
    let takes_memory = function.arguments.iter().copied().any(is_in_memory);
    if takes_memory {
        check_export(
            &module,
            ALLOC,
            &FuncType::new([ValType::I32], [ValType::I32]),
        )?;
    }
    let has_memory = matches!(module.get_export(MEMORY), Some(ExternType::Memory(_)));
    if (takes_memory || is_in_memory(function.returns)) && !has_memory {
        return Err(Error::invalid(
            "the module must export its memory, for text and bytes",
        ));
    }
    Ok(module)
}

fn out_of_fuel() -> Error {
    Error::limit(format!(
        "it ran out of fuel, of which a call has for about {} million instructions",
        limits::FUNCTION_FUEL / 1_000_000
    ))
}

fn failure(cause: wasmi::Error) -> Error {
    match cause.as_trap_code() {
        Some(TrapCode::OutOfFuel) => out_of_fuel(),
        Some(TrapCode::GrowthOperationLimited) => {
            Error::limit("it wants more than the 64 MiB of memory that a call has")
        }
        Some(TrapCode::StackOverflow) => Error::limit("its calls are nested too deeply"),
        _ => Error::invalid(format!("it trapped: {cause}")),
    }
}

impl Run {
    fn start(module: &Module) -> Result<Self> {
        let limits = StoreLimitsBuilder::new()
            .memory_size(limits::FUNCTION_MEMORY_BYTES)
            .memories(1)
            .table_elements(TABLE_ELEMENTS)
            .trap_on_grow_failure(true);
        let mut store = Store::new(module.engine(), limits.build());
        store.limiter(|limits| limits);
        store.set_fuel(FUEL_SLICE).map_err(failure)?;
        let instance = Instance::new(&mut store, module, &[]).map_err(|cause| {
            Error::invalid(format!(
                "the module does not start with 64 MiB of memory and a moment's fuel: {cause}"
            ))
        })?;
        Ok(Self {
            store,
            instance,
            fuel_left: limits::FUNCTION_FUEL - FUEL_SLICE,
        })
    }

    fn call(&mut self, name: &str, arguments: &[Val]) -> Result<Val> {
        let missing = || Error::internal("a checked export is missing");
        let function = self
            .instance
            .get_func(&self.store, name)
            .ok_or_else(missing)?;
        let mut result = [Val::I32(0)];
        let mut state = function.call_resumable(&mut self.store, arguments, &mut result);
        while let ResumableCall::OutOfFuel(paused) = state.map_err(failure)? {
            check_cancelled().map_err(from_datafusion)?;
            let more = FUEL_SLICE.max(paused.required_fuel());
            self.fuel_left = self.fuel_left.checked_sub(more).ok_or_else(out_of_fuel)?;
            let unused = self.store.get_fuel().map_err(failure)?;
            self.store.set_fuel(unused + more).map_err(failure)?;
            state = paused.resume(&mut self.store, &mut result);
        }
        let [result] = result;
        Ok(result)
    }

    fn memory(&self) -> Result<Memory> {
        let memory = self.instance.get_memory(&self.store, MEMORY);
        memory.ok_or_else(|| Error::internal("a checked memory is missing"))
    }

    /// Copies an argument in, and returns its address and its length.
    fn pass(&mut self, bytes: &[u8]) -> Result<[Val; 2]> {
        let length = Val::I32(bytes.len() as i32);
        let address = self.call(ALLOC, std::slice::from_ref(&length))?;
        let start = address.i32().unwrap_or_default().cast_unsigned() as usize;
        let written = self.memory()?.write(&mut self.store, start, bytes);
        written.map_err(|_| Error::invalid("its alloc gave an address outside its memory"))?;
        Ok([address, length])
    }

    /// Copies a result out. Its address is in the high half of `packed`, and its length in the low one.
    fn fetch(&self, packed: u64) -> Result<Vec<u8>> {
        let start = (packed >> 32) as usize;
        let length = packed as u32 as usize;
        if length > limits::ROW_BYTES {
            return Err(Error::limit("its result is over the limit of 4 MiB"));
        }
        let found = self.memory()?.data(&self.store).get(start..start + length);
        found
            .map(<[u8]>::to_vec)
            .ok_or_else(|| Error::invalid("its result lies outside its memory"))
    }
}

impl Program {
    pub fn new(function: Function) -> Self {
        Self {
            digest: function.digest(),
            function,
            module: OnceLock::new(),
        }
    }

    fn start(&self) -> Result<Run> {
        let module = self.module.get_or_init(|| compile(&self.function));
        Run::start(module.as_ref().map_err(Error::clone)?)
    }

    /// Fails unless the module suits its function, and starts.
    pub fn check(&self) -> Result<()> {
        self.start().map(drop)
    }

    /// The arguments must have the function's types. It gives NULL if one is NULL.
    pub fn call(&self, arguments: &[Value]) -> Result<Value> {
        if arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let result = self.run(arguments);
        result.map_err(|error| error.context(format_args!("function {}", self.function.name)))
    }

    fn run(&self, arguments: &[Value]) -> Result<Value> {
        let mut run = self.start()?;
        let mut passed = Vec::with_capacity(arguments.len());
        for argument in arguments {
            match argument {
                Value::Int(int) => passed.push(Val::I64(*int)),
                Value::Float(float) => passed.push(Val::F64((*float).into())),
                Value::Bool(flag) => passed.push(Val::I32((*flag).into())),
                Value::Text(text) => passed.extend(run.pass(text.as_bytes())?),
                Value::Bytes(bytes) => passed.extend(run.pass(bytes)?),
                _ => return Err(Error::internal("an argument has not its function's type")),
            }
        }
        Ok(
            match (
                run.call(&self.function.name, &passed)?,
                self.function.returns,
            ) {
                (Val::F64(float), _) => Value::Float(float.into()),
                (Val::I32(flag), _) => Value::Bool(flag != 0),
                (Val::I64(int), Type::Int) => Value::Int(int),
                (Val::I64(packed), Type::Bytes) => Value::Bytes(run.fetch(packed.cast_unsigned())?),
                (Val::I64(packed), _) => {
                    let text = String::from_utf8(run.fetch(packed.cast_unsigned())?);
                    Value::Text(text.map_err(|_| Error::invalid("its result is not UTF-8"))?)
                }
                _ => return Err(Error::internal("a result has not its function's type")),
            },
        )
    }
}
