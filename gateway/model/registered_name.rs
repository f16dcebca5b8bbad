//! Whether two spellings are the name of one person or business.
//!
//! Providers and sheets differ in letter case, accents, punctuation and word order. They leave out
//! middle names and legal forms, and providers mask all but an initial. None of that is a change of
//! owner, and a warning that comes with every payment would teach approvers to pass over it.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Titles, legal forms and conjunctions.
const IGNORED: [&str; 14] = [
    "mr", "mrs", "ms", "miss", "dr", "prof", "ltd", "limited", "plc", "llc", "inc", "co",
    "company", "and",
];

struct Word {
    text: String,
    /// An initial, or what a provider has left of a masked word.
    is_start_only: bool,
}

impl Word {
    fn could_be(&self, other: &Self) -> bool {
        (self.is_start_only && other.text.starts_with(&self.text))
            || (other.is_start_only && self.text.starts_with(&other.text))
    }
}

fn words(name: &str) -> Vec<Word> {
    let plain: String = (name.nfkd())
        .filter(|c| !is_combining_mark(*c) && !['\'', '’', '`'].contains(c))
        .flat_map(char::to_lowercase)
        .collect();
    let word = |written: &str| {
        let text = written.split('*').next()?.to_owned();
        let is_start_only = written.contains('*') || text.chars().count() == 1;
        (!text.is_empty() && !IGNORED.contains(&written)).then_some(Word {
            text,
            is_start_only,
        })
    };
    let written = plain.split(|c: char| !c.is_alphanumeric() && c != '*');
    written.filter_map(word).collect()
}

/// How many letters of the name are shown. Zero for a name that says nothing, such as `****`.
pub fn detail(name: &str) -> usize {
    words(name).iter().map(|word| word.text.len()).sum()
}

/// Each word of the shorter name must stand for a different word of the longer, and one of them must
/// be the same in full. One word alone does not stand for a name of several.
pub fn agree(one: &str, other: &str) -> bool {
    let (mut short, mut long) = (words(one), words(other));
    let joined = |words: &[Word]| String::from_iter(words.iter().map(|word| word.text.as_str()));
    if joined(&short) == joined(&long) {
        return true;
    }
    if short.len() > long.len() {
        (short, long) = (long, short);
    }
    if short.len() < 2 {
        return false;
    }
    // Whole words pair off first, so that an initial cannot take the word that another needs.
    let count = short.len();
    short.retain(|word| {
        let is_same = |other: &Word| !word.is_start_only && other.text == word.text;
        !take(&mut long, is_same)
    });
    short.len() < count
        && short
            .iter()
            .all(|word| take(&mut long, |other| word.could_be(other)))
}

fn take(words: &mut Vec<Word>, is_wanted: impl Fn(&Word) -> bool) -> bool {
    let found = words.iter().position(is_wanted);
    found.map(|index| words.remove(index)).is_some()
}

#[cfg(test)]
mod tests {
    use super::agree;

    #[test]
    fn spellings_of_one_name_agree_and_other_names_do_not() {
        for (one, other, expected) in [
            ("JOHN KAMAU MWANGI", "Mwangi, John", true),
            ("JOHN K**** M*****", "Mr John Mwangi", true),
            ("J. Mwangi", "JOHN MWANGI", true),
            ("Peter Ng'ang'a", "PETER NGANGA", true),
            ("Adébáyọ̀ Ọlá", "ADEBAYO OLA", true),
            ("Mary-Anne Otieno", "MARYANNE OTIENO", true),
            ("Duka & Sons Ltd.", "DUKA AND SONS LIMITED", true),
            ("Safaricom", "SAFARICOM PLC", true),
            ("J John", "JOHN JUMA", true),
            ("JOHN MWANGI", "JANE MWANGI", false),
            ("JOHN KAMAU MWANGI", "JOHN OTIENO MWANGI", false),
            ("JOHN K****", "JOHN MWANGI", false),
            ("John", "JOHN MWANGI", false),
            ("J M", "JOHN MWANGI", false),
            ("JOHN JOHN", "JOHN MWANGI", false),
            ("Jo Mwangi", "JOHN MWANGI", false),
            ("-", "JOHN MWANGI", false),
        ] {
            assert_eq!(agree(one, other), expected, "{one} and {other}");
            assert_eq!(agree(other, one), expected, "{other} and {one}");
        }
    }
}
