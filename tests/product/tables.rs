//! Results tables that pandas or a spreadsheet saved again.

use std::fs;

use semcast::study::report::{Source, compare_sources, save_page};

const TABLE: &str = "\
name,train.lr,train.cosine,receiver,channel,snr_db,bits,channel_uses,cbr,images,metric,mean,ci95,runs
'=first,0.001,true,viewer,awgn,-5.0,128,64,0.02,10000,psnr_db,12.125,0.25,a
'=first,0.001,true,viewer,awgn,5.0,128,64,0.02,10000,psnr_db,15.5,0.25,a
second,1,false,viewer,awgn,-5.0,128,64,0.02,10000,psnr_db,11.75,,b
second,1,false,viewer,awgn,5.0,128,64,0.02,10000,psnr_db,14.25,,b
";

fn render_report(table: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let (path, page) = (directory.path().join("results.csv"), directory.path().join("index.html"));
    fs::write(&path, table).unwrap();
    let source = Source::open(&path, "mine".into(), &mut || unreachable!("a table needs no device"));
    save_page(&page, "", &compare_sources(&[source.map_err(|error| error.to_string())?]).unwrap()).unwrap();
    Ok(fs::read_to_string(page).unwrap())
}

fn map_lines(change: impl Fn(usize, &str) -> String) -> String {
    TABLE.lines().enumerate().map(|(index, line)| change(index, line) + "\n").collect()
}

fn add_first_column(name: &str) -> String {
    map_lines(|index, line| if index == 0 { format!("{name},{line}") } else { format!("{index},{line}") })
}

fn convert_to_decimal_commas(table: &str) -> String {
    table.replace(',', ";").replace('.', ",").replace("train,", "train.")
}

#[test]
fn a_table_that_was_saved_again_gives_the_same_report() {
    let expected = render_report(TABLE).unwrap();
    assert!(expected.contains("<td>=first, train.cosine=true, train.lr=0.001</td>"));
    assert!(expected.contains("<th>cbr</th><th>bandwidth_ratio</th>") && expected.contains("<td>0.08000</td>"));
    let variants = [
        add_first_column(""),
        add_first_column("Unnamed: 0"),
        add_first_column("row"),
        map_lines(|_, line| Vec::from_iter(line.rsplit(',')).join(",")),
        map_lines(|index, line| format!("{line},{}", if index == 0 { "notes" } else { "checked" })),
        TABLE
            .replace(",128,", ",128.0,")
            .replace(",1,false", ",1.0,False")
            .replace("true", "TRUE")
            .replace(",,", ",NaN,"),
        TABLE.replace("0.001", "1.00E-03").replace("10000", "\"10,000\"").replace("'=", "="),
        format!("\u{feff}{}", TABLE.replace('\n', "\r\n")),
        convert_to_decimal_commas(TABLE).replace("10000", "10.000"),
        TABLE.replace(',', "\t"),
        format!("Results\n\n{},,,\n\n", TABLE.replace('\n', ",,\n")),
        TABLE.replace(",snr_db", ",SNR dB").replace("channel_uses", "Channel Uses"),
        TABLE.repeat(2),
    ];
    for variant in variants {
        assert!(render_report(&variant).unwrap() == expected, "{variant}");
    }
}

#[test]
fn a_name_in_two_unicode_forms_is_one_curve() {
    let composed = TABLE.replace("second", "caf\u{e9}");
    assert!(render_report(&composed.replacen('\u{e9}', "e\u{301}", 1)).unwrap() == render_report(&composed).unwrap());
}

#[test]
fn a_custom_column_names_the_curves_at_any_position() {
    let first = render_report("scheme,receiver,snr_db,metric,mean\nx,r,0,ssim,0.5\ny,r,0,ssim,0.75").unwrap();
    let last = render_report("receiver,snr_db,metric,mean,scheme\nr,0,ssim,0.5,x\nr,0,ssim,0.75,y").unwrap();
    assert!(first == last && first.contains("<td>scheme=y</td>"));
}

#[test]
fn an_ambiguous_or_damaged_table_is_refused_with_its_cause() {
    for (table, cause) in [
        ("receiver;snr_db;metric;mean\nr;0;psnr_db;12,125".into(), "line 2: mean `12,125` is ambiguous"),
        (convert_to_decimal_commas(TABLE).replace("15,5", "15.5"), "both decimal points and decimal commas"),
        (convert_to_decimal_commas(TABLE).replace("12,125", "12.125"), "line 2: mean `12.125` has a point"),
        (TABLE.replace("15.5", "15,5"), "line 3 has 15 cells, but the header has 14"),
        (TABLE.replace("15.5", ""), "line 3 has no mean"),
        (TABLE.replace(",128,", ",128.5,"), "line 2: bits `128.5` is not a non-negative integer"),
        (TABLE.replace("-5.0", "5.0"), "lines 2 and 3 give different means"),
        (TABLE.replace("name,", "trained_channel,"), "line 2: trained_channel `=first` is not a kind of channel"),
        (TABLE.replace("ci95", "mean"), "two columns named `mean`"),
        (TABLE.replace("snr_db", "snr"), "has no column `snr_db`"),
    ] {
        let error = render_report(&table).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
