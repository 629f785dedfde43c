//! Finds the programs that a log names, and the functions and lines in them.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use iolog::modules::{build_id, open_regular};
use iolog::{Frame, Module, Stack};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use super::{Call, CallStack};

const SEARCH_VARIABLE: &str = "IOLOG_SYMBOLS";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// Each keeps its file mapped.
const MAX_MODULES_KEPT: usize = 256;

/// Gives names to the frames of stacks.
///
/// A file is used only if it has the recorded build id, so a rebuilt program gives no names
/// rather than wrong ones. It is looked for at its recorded path, under `/usr/lib/debug`, and among
/// the files and folders that the environment variable `IOLOG_SYMBOLS` lists.
#[derive(Default)]
pub struct Symbols(HashMap<(String, Option<String>), Result<Found, &'static str>>);

impl fmt::Debug for Symbols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbols").finish_non_exhaustive()
    }
}

struct Found {
    lines: Option<Loader>,
    /// In order of address. With their ends, since a stripped library lists only some functions,
    /// and the nearest of those is not the one.
    functions: Vec<(Range<u64>, String)>,
}

impl Symbols {
    /// `None` for a stack without frames.
    pub fn resolve(&mut self, stack: &Stack) -> Option<CallStack> {
        CallStack::new(stack.frames.iter().flat_map(|frame| self.calls(frame)).collect())
    }

    /// One for each function that was inlined here, and one for the function that they lie in.
    fn calls(&mut self, frame: &Frame) -> Vec<Call> {
        let (module, address) = (&*frame.module, frame.address);
        if self.0.len() >= MAX_MODULES_KEPT {
            self.0.clear();
        }
        let key = (module.path.clone(), module.build_id.clone());
        let found = self.0.entry(key).or_insert_with(|| Found::search(module));
        let bare = Call {
            function: None,
            file: None,
            line: None,
            module: module.path.clone(),
            address,
            problem: found.as_ref().err().copied(),
        };
        let Ok(found) = found else { return vec![bare] };
        let mut calls = Vec::new();
        let mut frames = found.lines.as_ref().and_then(|lines| lines.find_frames(address).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            calls.push(Call {
                function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                file: frame.location.as_ref().and_then(|place| place.file).map(str::to_owned),
                line: frame.location.and_then(|place| place.line),
                ..bare.clone()
            });
        }
        let outer = calls.pop().unwrap_or(bare);
        // Line tables alone give a bare `write`, where the symbol has its whole path.
        let function = match (found.function_at(address), outer.function) {
            (Some(symbol), _) if symbol.contains("::") => Some(symbol),
            (symbol, name) => name.or(symbol),
        };
        calls.push(Call { function, ..outer });
        calls
    }
}

impl Found {
    fn search(module: &Module) -> Result<Self, &'static str> {
        let wanted = module.build_id.as_deref().ok_or("the recorder could not read it")?;
        let (mut found, mut has_seen_other) = (None, false);
        for path in candidates(Path::new(&module.path), wanted) {
            let Some(file) = open_regular(&path) else { continue };
            if build_id(&file).as_deref() != Some(wanted) {
                has_seen_other |= path == Path::new(&module.path);
                continue;
            }
            let best = found.get_or_insert(Self { lines: None, functions: Vec::new() });
            let functions = functions(&file).unwrap_or_default();
            if functions.len() > best.functions.len() {
                best.functions = functions;
            }
            let has_lines = |lines: &Loader| lines.get_section_range(b".debug_info").is_some();
            best.lines = Loader::new(&path).ok().filter(has_lines);
            if best.lines.is_some() {
                break;
            }
        }
        found.ok_or(match has_seen_other {
            true => "the file has been rebuilt; put the recorded one in IOLOG_SYMBOLS",
            false => "the file is not here; put it in IOLOG_SYMBOLS",
        })
    }

    fn function_at(&self, address: u64) -> Option<String> {
        let after = self.functions.partition_point(|function| function.0.start <= address);
        let (_, name) = self.functions[..after].last().filter(|near| near.0.contains(&address))?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    }
}

fn candidates(recorded: &Path, build_id: &str) -> Vec<PathBuf> {
    let listed = std::env::var_os(SEARCH_VARIABLE).unwrap_or_default();
    let places = std::env::split_paths(&listed).filter(|place| !place.as_os_str().is_empty());
    let debug_file = recorded.with_added_extension("debug");
    let mut paths = vec![recorded.to_owned(), debug_file.clone()];
    let by_id = build_id.split_at_checked(2).map(|(a, b)| format!(".build-id/{a}/{b}.debug"));
    for place in places.chain([SYSTEM_FOLDER.into()]) {
        let names =
            [recorded.file_name(), debug_file.file_name(), by_id.as_ref().map(AsRef::as_ref)];
        paths.extend(names.into_iter().flatten().map(|name| place.join(name)));
        paths.push(place);
    }
    paths
}

fn functions(file: &File) -> Option<Vec<(Range<u64>, String)>> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let code = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    let mut functions = Vec::from_iter(code.filter_map(|symbol| {
        let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
        Some((addresses, symbol.name().ok()?.to_owned()))
    }));
    functions.sort_by_key(|function| function.0.start);
    Some(functions)
}
