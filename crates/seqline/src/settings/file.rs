//! Reads `seqline.toml`. Every error names the file, the line and the key.

use std::{fs, ops::Range, path::Path};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    ChannelRule, Settings, nearest,
    outside::{WebhookTable, finish_issuer},
    table::{CHANNEL_SETTINGS, ISSUER_SETTINGS, SETTINGS, Setting, WEBHOOK_SETTINGS},
};

/// The keys that begin with double brackets.
const LISTS: [&str; 3] = ["channels", "issuers", "webhooks"];

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

pub(super) fn apply(settings: &mut Settings, path: &Path) -> Result<()> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| anyhow!("{} is not UTF-8 text: save it as UTF-8", path.display()))?;
    let file = File { path, text: text.trim_start_matches('\u{feff}') };
    // The parser's own display would quote the line, which may hold a secret.
    let root =
        DeTable::parse(file.text).map_err(|error| file.error(error.span().unwrap_or_default(), error.message()))?;

    for (key, value) in root.get_ref() {
        match (&**key.get_ref(), value.get_ref()) {
            (name, DeValue::Table(section)) if sections().any(|known| known == name) => {
                for (key, value) in section {
                    file.set(settings, SETTINGS, &format!("{name}.{}", key.get_ref()), key.span(), value.get_ref())?;
                }
            }
            (name, _) if sections().any(|known| known == name) => {
                return Err(file.error(key.span(), &format!("`{name}` is a section: begin it with [{name}]")));
            }
            ("channels", DeValue::Array(tables)) => {
                settings.channels = file.tables(tables, CHANNEL_SETTINGS, finish_rule)?;
            }
            ("issuers", DeValue::Array(tables)) => {
                settings.server.issuers = file.tables(tables, ISSUER_SETTINGS, finish_issuer)?;
            }
            ("webhooks", DeValue::Array(tables)) => {
                settings.server.webhooks = file.tables(tables, WEBHOOK_SETTINGS, WebhookTable::finish)?;
            }
            (name, _) if LISTS.contains(&name) => {
                return Err(file.error(key.span(), &format!("begin each with [[{name}]], in double brackets")));
            }
            (name, value) => file.set(settings, SETTINGS, name, key.span(), value)?,
        }
    }
    // A service's working folder is anyone's guess, so a relative path starts at the file.
    let data = Some(&mut settings.data).filter(|_| root.get_ref().contains_key("data"));
    let (tls, quic) = (&mut settings.server.tls, &mut settings.server.webtransport.certificate);
    let paths = [&mut tls.cert, &mut tls.key, &mut quic.cert, &mut quic.key, &mut settings.server.files.folder];
    for given in paths.into_iter().flatten().chain(data) {
        *given = path.parent().unwrap_or(path).join(&given);
    }
    Ok(())
}

fn sections() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().filter_map(|(key, _)| Some(key.split_once('.')?.0))
}

fn finish_rule(rule: ChannelRule) -> Result<ChannelRule> {
    ensure!(rule.pattern.is_some(), "this [[channels]] rule needs a `match`, such as \"room:*\"");
    Ok(rule)
}

impl File<'_> {
    fn tables<Table: Default, T>(
        &self,
        tables: &[Spanned<DeValue<'_>>],
        known: &[Setting<Table>],
        finish: fn(Table) -> Result<T>,
    ) -> Result<Vec<T>> {
        let read = |table: &Spanned<DeValue<'_>>| {
            let mut target = Table::default();
            for (key, value) in table.get_ref().as_table().into_iter().flatten() {
                self.set(&mut target, known, key.get_ref(), key.span(), value.get_ref())?;
            }
            finish(target).map_err(|error| self.error(table.span(), &error.to_string()))
        };
        tables.iter().map(read).collect()
    }

    fn set<T>(
        &self,
        target: &mut T,
        known: &[Setting<T>],
        key: &str,
        at: Range<usize>,
        value: &DeValue<'_>,
    ) -> Result<()> {
        let Some((_, set)) = known.iter().find(|(name, _)| *name == key) else {
            let leaf = key.rsplit('.').next().unwrap_or(key);
            let hint = if SETTINGS.iter().any(|(name, _)| *name == leaf) {
                format!("`{leaf}` belongs at the top of the file, before any section")
            } else {
                let names = known.iter().map(|(name, _)| *name).chain(sections()).chain(LISTS);
                format!("did you mean `{}`?", nearest(key, names))
            };
            return Err(self.error(at, &format!("unknown setting `{}`; {hint}", key.escape_debug())));
        };
        as_text(value).and_then(|text| set(target, &text)).map_err(|error| self.error(at, &format!("`{key}`: {error}")))
    }

    fn error(&self, at: Range<usize>, message: &str) -> Error {
        let line = 1 + self.text.bytes().take(at.start).filter(|byte| *byte == b'\n').count();
        anyhow!("{}, line {line}: {message}", self.path.display())
    }
}

/// A value as its variable would spell it.
fn as_text(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())?.to_string(),
        DeValue::Boolean(value) => value.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| as_text(item.get_ref())).collect::<Result<Vec<_>>>()?.join(",")
        }
        other => bail!("expected text in quotes, a whole number, true or false, not a {}", other.type_str()),
    })
}
