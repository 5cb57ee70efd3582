use serde_json::{Value, json};
use truenear_core::filter::TextMode::{self, All, Any, Phrase};
use truenear_core::filter::TextQuery;
use truenear_core::filter::text::TextPattern;

use super::*;

fn analyzer(options: Value) -> Analyzer {
    Analyzer::new(&serde_json::from_value(options).unwrap()).unwrap()
}

fn terms(options: Value, text: &str) -> String {
    let mut terms = Vec::new();
    analyzer(options).each_term(text, Role::Document, |term, _| terms.push(term.to_owned()));
    terms.join("|")
}

fn finds(options: &Value, mode: TextMode, query: &str, text: &str) -> bool {
    Pattern::new(&analyzer(options.clone()), mode, query).matches(text)
}

#[test]
fn each_option_changes_the_terms() {
    let cases = [
        (json!({}), "Cafe\u{301}, İstanbul! 向量库", "café|istanbul|向|向 量|量|量 库|库"),
        (json!({}), "서울에서", "서울에서|서|서울|서울에|서 울|울 에|에 서"),
        (json!({"lowercase": false}), "Red fox", "Red|fox"),
        (json!({"ascii_folding": true}), "Straße Łódź Ærø мой", "strasse|lodz|aero|мой"),
        (json!({"tokenizer": "whitespace"}), "C++ isn't  ofﬁce", "c++|isn't|office"),
        (json!({"tokenizer": "prefix", "min_token_len": 2, "max_token_len": 4}), "Hello a", "hell|he|hel"),
        (json!({"tokenizer": "multilingual"}), "我喜欢Café 42 ภาษาไทย", "我|喜欢|cafe|42|ภาษา|ไทย"),
        (json!({"tokenizer": "code"}), "getHTTPUrls 1_000 x", "get|http|urls|gethttpurls|1000|x"),
        (json!({"min_token_len": 2, "max_token_len": 3}), "a be sea deep 猫", "be|sea|猫"),
        (json!({"stopwords": "english"}), "The fox", "fox"),
        (json!({"stopwords": {"languages": ["de"], "custom": ["FOX"]}}), "der the fox", "the"),
        (json!({"stemmer": {"type": "snowball", "language": "english"}}), "Running foxes", "run|fox"),
    ];
    for (options, text, expected) in cases {
        assert_eq!(terms(options.clone(), text), expected, "{options}");
    }
}

#[test]
fn the_default_analyser_means_what_a_filter_does_without_one() {
    let pieces = [
        "red",
        "Fox",
        "数",
        "据",
        "库",
        "デー",
        "タ",
        "ไม่",
        "ไม้",
        "서울",
        "에서",
        "e\u{301}",
        "é",
        "½",
        " ",
        "-",
    ];
    let mut seed = 1_u64;
    let mut text = |len: u64| {
        let mut next = || {
            seed = seed.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            seed >> 33
        };
        (0..=next() % len).map(|_| pieces[next() as usize % pieces.len()]).collect::<String>()
    };
    let mut found = 0;
    for mode in [All, Any, Phrase].repeat(1500) {
        let (query, stored) = (text(3), text(24));
        let expected = TextQuery::new(mode, &query).unwrap().matches(&stored);
        assert_eq!(finds(&json!({}), mode, &query, &stored), expected, "{mode:?} {query:?} in {stored:?}");
        found += usize::from(expected);
    }
    assert!(found > 400, "{found}");
}

#[test]
fn phrases_and_prefixes_follow_the_options() {
    let english = json!({"stopwords": "english", "stemmer": "english"});
    assert!(finds(&english, Phrase, "running of foxes", "runs the fox"));
    assert!(!finds(&english, Phrase, "fox run", "runs the fox") && !finds(&english, All, "the", "the"));
    let prefix = json!({"tokenizer": "prefix", "stopwords": "english"});
    assert!(
        finds(&prefix, Phrase, "the rel", "Theory of relativity") && !finds(&prefix, All, "ory", "theory")
    );
    assert!(finds(&json!({}), All, "データベース", "ベクトルデータベース"));
}

#[test]
fn a_word_is_found_before_a_korean_ending() {
    let text = "2024년 서울에서 Python을 배운다";
    for options in [json!({}), json!({"tokenizer": "multilingual"})] {
        assert!(
            finds(&options, All, "서울 python 2024", text) && finds(&options, Phrase, "서울 Python을", text)
        );
        assert!(!finds(&options, Any, "에서 서울역 pyth", text));
    }
}

#[test]
fn a_long_run_has_terms_in_proportion_to_its_length() {
    assert_eq!(terms(json!({"tokenizer": "prefix"}), &"a".repeat(50_000)).split('|').count(), 64);
    let split = terms(json!({"tokenizer": "multilingual"}), &format!("我{}", "喜欢".repeat(2000)));
    assert_eq!(split, format!("我{}", "|喜欢".repeat(2000)));
}

#[test]
fn options_are_stored_as_they_are_read() {
    let options =
        json!({"tokenizer": "prefix", "stopwords": "french", "stemmer": "french", "max_token_len": 9});
    let read: TextOptions = serde_json::from_value(options).unwrap();
    assert_eq!(serde_json::from_value::<TextOptions>(json!(read)).unwrap(), read);
}

fn embed(text: &str, options: Value, role: Role) -> Result<Vec<(u32, f32)>, String> {
    let document = json!({"text": text, "model": "qdrant/bm25", "options": options});
    let vector = serde_json::from_value::<Document>(document).unwrap().embed(role);
    vector.map(|vector| vector.iter().collect()).map_err(|error| error.to_string())
}

/// The expected vectors are from Qdrant's own engine.
#[test]
fn documents_have_the_terms_and_weights_of_qdrant() {
    let (text, indices) = ("Don't RUNNING_fast it's 3.5", [243905464, 264741300, 1394226660, 1935863057]);
    assert_eq!(embed(text, json!(null), Role::Document).unwrap(), indices.map(|index| (index, 1.674_197_4)));
    assert_eq!(embed(text, json!({"k": null}), Role::Query).unwrap(), indices.map(|index| (index, 1.0)));
    let unnormalised = embed("İstanbul ofﬁce", json!({}), Role::Query).unwrap();
    assert_eq!(unnormalised, [(159866067, 1.0), (1467803446, 1.0)]);
}

#[test]
fn a_bad_option_is_refused_by_name() {
    let cases = [
        (json!({"avglen": 3}), "avglen"),
        (json!({"avg_len": 0}), "avg_len"),
        (json!({"b": 2}), "from 0 to 1"),
        (json!({"language": "elvish"}), "elvish"),
        (json!({"stemmer": "chinese"}), "has none"),
        (json!({"stopwords": 3}), "stopwords"),
        (json!({"min_token_len": 3, "max_token_len": 2}), "max_token_len"),
    ];
    for (options, expected) in cases {
        let error = embed("a", options, Role::Query).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
