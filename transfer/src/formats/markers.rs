//! Text that other programs write in place of a value: markers of missing data, and spreadsheet
//! errors.
//!
//! An import gives these a meaning in some unquoted cells, so the CSV writer must know them too.

/// Whether `text` is a usual way to say that a value is missing, such as `NA`.
pub(crate) fn is_missing_marker(text: &str) -> bool {
    const MARKERS: [&str; 7] = ["NA", "N/A", "#N/A", "NULL", "None", "nil", "\\N"];
    // This runs for every cell, and the first two tests rule out most of them cheaply.
    (2..=4).contains(&text.len())
        && !text.as_bytes()[0].is_ascii_digit()
        && MARKERS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` is what a spreadsheet shows for a formula that failed, in English, German, French
/// or Spanish.
pub(crate) fn is_spreadsheet_error(text: &str) -> bool {
    const ERRORS: &str = "N/A DIV/0! VALUE! REF! NAME? NUM! NULL! SPILL! CALC! ERROR! NV WERT! \
                          BEZUG! ZAHL! VALEUR! NOM? NOMBRE! N/D ¡DIV/0! ¡VALOR! ¡REF! ¿NOMBRE? \
                          ¡NUM!";
    let Some(name) = text.strip_prefix('#') else {
        return false;
    };
    ERRORS
        .split(' ')
        .any(|error| error.eq_ignore_ascii_case(name))
}
