//! Checks that the manual's references to tests, files and headings are valid.

use std::fs;
use std::path::{Path, PathBuf};
use strongroom_tests::get_repository_root;

/// Returns the files with `extension` under the repository's `directories`, recursively.
fn find_files(directories: &[&str], extension: &str) -> Vec<PathBuf> {
    let root = get_repository_root();
    let mut pending: Vec<PathBuf> = directories.iter().map(|name| root.join(name)).collect();
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|actual| actual == extension) {
            files.push(path);
        }
    }
    files
}

fn read_text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

/// Returns a Markdown file's text without its fenced code blocks.
fn read_prose(path: &Path) -> String {
    read_text(path).split("```").step_by(2).collect()
}

/// Returns the anchor of each heading, as GitHub generates it.
fn list_anchors(prose: &str) -> Vec<String> {
    let is_retained = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    headings
        .map(|line| line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-"))
        .map(|heading| heading.chars().filter(is_retained).collect())
        .collect()
}

#[test]
fn every_guarantee_names_existing_tests() {
    let sources = find_files(&["boot", "firmware", "qemu", "tests"], "rs");
    let code: String = sources.iter().map(|path| read_text(path)).collect();
    let page = include_str!("../../docs/concepts/security.md");
    let rows = page.lines().filter(|line| line.starts_with("| ") && line.ends_with("` |"));
    let names: Vec<&str> = rows
        .flat_map(|row| row.split(" | ").nth(1).unwrap().split('`').skip(1).step_by(2))
        .collect();
    assert!(names.len() > 30);
    for name in names {
        assert!(code.contains(&format!("#[test]\nfn {name}(")), "{name}");
    }
}

#[test]
fn every_relative_link_resolves() {
    let locations = ["docs", "examples", "README.md", "CHANGELOG.md", "CONTRIBUTING.md"];
    let mut link_count = 0;
    let mut broken_links = Vec::new();
    for page in find_files(&locations, "md") {
        let prose = read_prose(&page);
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            link_count += 1;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || list_anchors(&read_prose(&target)).contains(&anchor.into());
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken_links.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(link_count > 100);
    assert!(broken_links.is_empty(), "{}", broken_links.join("\n"));
}
