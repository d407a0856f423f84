//! Preprocesses and parses a source, for its kernels' declarations and its types.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, chain};
use tree_sitter::{Node, Parser};

use crate::model::api::Api;
use crate::model::device::Feature;
use crate::spec::number;
use crate::system::preprocessor;

/// A compiler builds every kernel of a file, however few of them are wanted.
const MAX_KERNELS: usize = 1000;

/// Words that say nothing of a signature.
const IGNORED: &str = "__attribute__(...)= __restrict__= __restrict= restrict=";

/// A parameter, a field or a typedef.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub name: String,
    /// The type without qualifiers, stars and brackets.
    pub base: String,
    pub pointers: usize,
    /// The elements, if it is an array; 0 if their number is not known.
    pub array: Option<u64>,
    pub constant: bool,
    pub local: bool,
}

#[derive(Clone, Debug)]
pub struct TemplateParameter {
    pub name: String,
    /// The type of its value; `None` if it is a type itself.
    pub of: Option<String>,
    pub default: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Definition {
    /// With its namespaces.
    pub name: String,
    pub template: Vec<TemplateParameter>,
    pub parameters: Vec<Declaration>,
    /// Whether it has dynamic shared memory of its own.
    pub shares: bool,
}

impl Definition {
    /// Its name as `--kernel` takes it, with the names of any template parameters.
    pub fn title(&self) -> String {
        match self.template.iter().map(|parameter| &parameter.name).join(", ") {
            names if names.is_empty() => self.name.clone(),
            names => format!("{}<{names}>", self.name),
        }
    }
}

/// A preprocessed source file.
#[derive(Debug, Default)]
pub struct Unit {
    pub kernels: Vec<Definition>,
    pub aliases: HashMap<String, Declaration>,
    pub structs: HashMap<String, Vec<Declaration>>,
    /// The names that stand where a type does.
    pub types: HashSet<String>,
    pub called: HashSet<String>,
    /// Whether dynamic shared memory is declared outside the kernels.
    pub shares: bool,
}

/// The source after the preprocessor, without the headers that are the compiler's own.
fn preprocess(source: &str, api: Api, defines: &[String]) -> Result<String> {
    let is_include = |line: &str| {
        line.trim_start().strip_prefix('#').is_some_and(|it| it.trim_start().starts_with("include"))
    };
    let language = if api.dialect().is_cpp { "c++" } else { "c" };
    let own = [IGNORED, api.dialect().parsing_macros].into_iter().flat_map(str::split_whitespace);
    let defines = chain(own, defines.iter().map(String::as_str));
    let flags =
        chain(["-P", "-x", language].map(String::from), defines.map(|it| format!("-D{it}")));
    let text =
        preprocessor::preprocess(&source.lines().filter(|it| !is_include(it)).join("\n"), flags)?;
    Ok(text.lines().filter(|line| !line.trim_start().starts_with('#')).join("\n"))
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

/// The declarator within another.
fn inner(node: Node<'_>) -> Option<Node<'_>> {
    let wraps = matches!(node.kind(), "reference_declarator" | "parenthesized_declarator");
    node.child_by_field_name("declarator").or(node.named_child(0).filter(|_| wraps))
}

struct Reader<'a> {
    source: &'a str,
    unit: Unit,
}

impl<'a> Reader<'a> {
    fn text(&self, node: Node) -> &'a str {
        &self.source[node.byte_range()]
    }

    fn field(&self, node: Node, name: &str) -> Option<String> {
        Some(self.text(node.child_by_field_name(name)?).split_whitespace().join(" "))
    }

    fn has_word(&self, node: Node, word: &str) -> bool {
        children(node).into_iter().any(|child| self.text(child) == word)
    }

    /// The name under which a type is looked up. A struct that has none is named by its place.
    fn type_name(&self, node: Node) -> String {
        match node.kind() {
            "struct_specifier" | "class_specifier" => self
                .field(node, "name")
                .unwrap_or_else(|| format!("struct at {}", node.start_byte())),
            "enum_specifier" => self.field(node, "base").unwrap_or("int".into()),
            "type_descriptor" => {
                node.child_by_field_name("type").map(|of| self.type_name(of)).unwrap_or_default()
            }
            _ => self.text(node).split_whitespace().join(" "),
        }
    }

    /// What a node declares. A parameter with no name is one declaration too.
    fn declarations(&self, node: Node) -> Vec<Declaration> {
        let Some(of) = node.child_by_field_name("type") else { return Vec::new() };
        let (constant, local) = (self.has_word(node, "const"), self.has_word(node, "__shared__"));
        let plain = Declaration { base: self.type_name(of), constant, local, ..Default::default() };
        let declare = |outermost: Option<Node>| {
            let mut declaration = plain.clone();
            for part in std::iter::successors(outermost, |&part| inner(part)) {
                match part.kind().trim_start_matches("abstract_") {
                    "function_declarator" => return None,
                    "pointer_declarator" => declaration.pointers += 1,
                    "array_declarator" => {
                        let length = self.field(part, "size").and_then(|it| number(&it).ok());
                        let outer = declaration.array.unwrap_or(1);
                        declaration.array = Some(outer.saturating_mul(length.unwrap_or(0)));
                    }
                    _ => declaration.name = self.text(part).into(),
                }
            }
            Some(declaration)
        };
        let declarators = node.children_by_field_name("declarator", &mut node.walk()).collect_vec();
        declarators.into_iter().map(Some).pad_using(1, |_| None).filter_map(declare).collect()
    }

    fn template_parameter(&self, node: Node) -> TemplateParameter {
        let is_type = node.kind().contains("type_parameter");
        let name = match is_type {
            true => node.named_child(0).map(|name| self.text(name).into()),
            false => self.field(node, "declarator"),
        };
        TemplateParameter {
            name: name.unwrap_or_default(),
            of: self.field(node, "type").filter(|_| !is_type),
            default: self.field(node, "default_type").or(self.field(node, "default_value")),
        }
    }

    fn kernel<'t>(&self, node: Node<'t>) -> Option<Definition> {
        let mut declarators = std::iter::successors(inner(node), |&part| inner(part));
        let function = declarators.find(|part| part.kind() == "function_declarator")?;
        let marked = self.source[node.start_byte()..function.start_byte()].contains("__global__");
        let name = self.field(function, "declarator").filter(|_| marked)?;
        let around = std::iter::successors(node.parent(), Node::parent);
        let spaces = around.filter(|outer| outer.kind() == "namespace_definition");
        let spaces = spaces.filter_map(|space| self.field(space, "name")).collect_vec();
        let list = |node: Option<Node<'t>>| {
            let list = node.and_then(|node| node.child_by_field_name("parameters"));
            list.into_iter().flat_map(children).filter(Node::is_named).collect_vec()
        };
        let parameters = list(Some(function)).into_iter().flat_map(|it| self.declarations(it));
        Some(Definition {
            name: spaces.into_iter().rev().chain([name]).join("::"),
            template: list(node.parent())
                .into_iter()
                .map(|it| self.template_parameter(it))
                .collect(),
            parameters: parameters.filter(|it| it.base != "void" || it.pointers > 0).collect(),
            shares: false,
        })
    }

    fn visit(&mut self, root: Node) -> Result<()> {
        // Each node, and the number of the kernel that it lies in.
        let mut open = vec![(root, None)];
        while let Some((node, mut kernel)) = open.pop() {
            match node.kind() {
                "function_definition" => {
                    kernel = self.kernel(node).map(|definition| {
                        self.unit.kernels.push(definition);
                        self.unit.kernels.len() - 1
                    });
                    ensure!(
                        self.unit.kernels.len() <= MAX_KERNELS,
                        "it has more than the limit of {MAX_KERNELS} kernels; put the one to test in a file of its own"
                    );
                }
                "type_definition" => {
                    for alias in self.declarations(node) {
                        self.unit.aliases.entry(alias.name.clone()).or_insert(alias);
                    }
                }
                "alias_declaration" | "enum_specifier" => {
                    let base = self.type_name(node.child_by_field_name("type").unwrap_or(node));
                    let pointers = self.field(node, "type").map_or(0, |of| of.matches('*').count());
                    let alias = Declaration { base, pointers, ..Declaration::default() };
                    let name = self.field(node, "name").unwrap_or_default();
                    self.unit.aliases.entry(name).or_insert(alias);
                }
                "struct_specifier" | "class_specifier" => {
                    if let Some(body) = node.child_by_field_name("body") {
                        let fields = children(body).into_iter().filter(|field| {
                            field.kind() == "field_declaration" && !self.has_word(*field, "static")
                        });
                        let fields = fields.flat_map(|field| self.declarations(field)).collect();
                        self.unit.structs.insert(self.type_name(node), fields);
                    }
                }
                "declaration"
                    if self.has_word(node, "extern") && self.has_word(node, "__shared__") =>
                {
                    *kernel.map_or(&mut self.unit.shares, |at: usize| {
                        &mut self.unit.kernels[at].shares
                    }) = true;
                }
                "type_identifier" => _ = self.unit.types.insert(self.text(node).into()),
                "call_expression" => {
                    let called = self.field(node, "function");
                    self.unit.called.extend(called);
                }
                _ => {}
            }
            open.extend(children(node).into_iter().rev().map(|child| (child, kernel)));
        }
        Ok(())
    }
}

impl Unit {
    pub fn read(source: &str, api: Api, defines: &[String]) -> Result<Self> {
        let source = &preprocess(source, api, defines)?;
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_cuda::LANGUAGE.into())?;
        let tree = parser.parse(source, None).context("the source cannot be parsed")?;
        let mut reader = Reader { source, unit: Self::default() };
        reader.visit(tree.root_node())?;
        Ok(reader.unit)
    }

    /// The features of OpenCL whose built-in functions it calls.
    pub fn needs(&self) -> Vec<Feature> {
        let families = [
            (Feature::Subgroups, ["sub_group_reduce", "sub_group_scan", "get_sub_group_"]),
            (
                Feature::Collectives,
                ["work_group_reduce", "work_group_scan", "work_group_broadcast"],
            ),
        ];
        let calls = |start: &&str| self.called.iter().any(|name| name.starts_with(start));
        families.iter().filter(|family| family.1.iter().any(calls)).map(|it| it.0).collect()
    }
}
