//! `tokenizer_config.json` and `special_tokens_map.json`: the special tokens and their names.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use tokenizers::{AddedToken, Tokenizer};

use crate::Result;
use crate::io::read_json;

pub(super) type Object = serde_json::Map<String, Value>;

pub(super) const SETTINGS: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens_decoder";
/// The keys of the other special tokens, in `transformers` 4 and 5.
const OTHER_TOKENS: [&str; 2] = ["additional_special_tokens", "extra_special_tokens"];

/// The settings, with the older file of special tokens merged in.
pub(super) fn read(folder: &Path) -> Result<Object> {
    let read = |name| match folder.join(name) {
        path if path.exists() => read_json(&path, "a tokenizer's settings"),
        _ => Ok(Object::new()),
    };
    let mut settings = read(SETTINGS)?;
    // As in `transformers`, settings that list the added tokens are newer than the other file.
    let is_newer = settings.contains_key(ADDED_TOKENS);
    for (name, token) in read(SPECIAL_TOKENS)? {
        if !(is_newer && settings.contains_key(&name)) {
            // In the settings, `transformers` reads only text or objects that it has marked.
            let plain = |token: &Value| content(token).map_or_else(|| token.clone(), Value::from);
            let list = token.as_array().map(|tokens| tokens.iter().map(plain).collect());
            settings.insert(name, list.unwrap_or_else(|| plain(&token)));
        }
    }
    Ok(settings)
}

/// The special tokens by their names, such as `eos_token`.
pub(super) fn named_tokens(settings: &Object) -> BTreeMap<String, String> {
    let extra = OTHER_TOKENS.iter().filter_map(|&key| settings.get(key)?.as_object()).flatten();
    let named = settings.iter().filter(|(name, _)| name.ends_with("_token")).chain(extra);
    named.filter_map(|(name, token)| Some((name.clone(), content(token)?.into()))).collect()
}

/// The tokens that the settings add, or make special, and that `tokenizer` has not added yet.
pub(super) fn missing_tokens(settings: &Object, tokenizer: &Tokenizer) -> Vec<AddedToken> {
    let listed = settings.get(ADDED_TOKENS).and_then(Value::as_object).into_iter().flatten();
    let by_id: BTreeMap<u32, AddedToken> =
        listed.filter_map(|(id, token)| Some((id.parse().ok()?, added_token(token)?))).collect();
    let others = OTHER_TOKENS.iter().filter_map(|&key| settings.get(key)?.as_array()).flatten();
    let others = others.filter_map(content).map(String::from);
    // A new id for one of these would have no embedding.
    let special = (named_tokens(settings).into_values().chain(others))
        .filter(|token| tokenizer.token_to_id(token).is_some())
        .map(|token| AddedToken::from(token, true));
    let added = tokenizer.get_added_vocabulary().get_vocab();
    by_id.into_values().chain(special).filter(|token| !added.contains_key(&token.content)).collect()
}

fn content(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

fn added_token(token: &Value) -> Option<AddedToken> {
    let is = |option: &str| token[option] == true;
    let added = AddedToken::from(content(token)?, is("special")).single_word(is("single_word"));
    Some(added.lstrip(is("lstrip")).rstrip(is("rstrip")).normalized(is("normalized")))
}
