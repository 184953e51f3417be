//! Opens pages in a real browser, and looks at what it made of them.

use serde_json::json;

use super::browser::Browser;
use super::*;

#[test]
fn an_incident_reads_from_the_verdict_to_the_evidence() {
    let mut browser = Browser::start();
    browser.open(&page(&Incident { has_gap: false, ..Incident::default() }));
    let text = browser.evaluate("document.body.innerText");
    assert!(text.as_str().unwrap().starts_with(&browser.texts("h1")[0]));
    assert!(browser.texts("h1 + p")[0].starts_with("Verdict: prefetch harmful"));
    assert_eq!(browser.each("section", "it.id"), ["remedy", "charts", "blocks", "timeline", "evidence"]);
    assert_eq!(
        browser.each(".chart", "it.classList[1]"),
        ["backlog", "stages", "replay", "disk", "causes", "blocks"]
    );
    assert_eq!(browser.texts(".disk .key"), ["wasted", "cap: 500/s"]);
    assert!(browser.texts(".histograms figcaption").contains(&"fadvise".to_owned()));
    assert!(browser.texts("#evidence td").contains(&"public.orders".to_owned()));

    // Every chart has the marks and the break at the same place on the screen, and that place is right.
    browser.open(&page(&Incident::default()));
    let places = "[...it.querySelectorAll('.mark line, .break')].map(mark => mark.getBoundingClientRect().x)";
    let places = browser.each(".chart", places);
    assert!(places.iter().all(|it| *it == places[0]), "{places:?}");
    let percents = "Math.floor(parseFloat(it.getAttribute('x1') ?? it.getAttribute('x')))";
    assert_eq!(browser.each(".disk .loss line, .disk .change line", percents), [20, 60, 80]);
    assert_eq!(browser.each(".disk .break", percents), [30]);
    assert_eq!(browser.each(".disk .outage", percents), [20, 40]);
    assert!(browser.texts(".marks li")[1].ends_with("recovery_prefetch changed: on -> off"));

    // Reads are wasted before the break and after it, but neither in it nor after the fix.
    let filled = "[15, 35, 50, 70].map(x => it.isPointInFill(new DOMPoint(x * 20 + 3, 1500)))";
    assert_eq!(browser.each(".disk path.wasted", filled), [json!([true, false, true, false])]);
    let rises =
        "it.getAttribute('d').match(/ \\d+/g).map(Number).every((y, at, all) => !at || y <= all[at - 1])";
    assert_eq!(browser.each(".dots.wasted", &format!("{rises} && it.getBBox().height > 1500")), [true]);
}

#[test]
fn hostile_names_stay_text_and_the_policy_stops_what_would_not() {
    let mut browser = Browser::start();
    let mut elements = |name| {
        browser.open(&page(&Incident { name, fixed: false, ..Incident::default() }));
        browser.each("*", "it.tagName + it.getAttributeNames()")
    };
    assert!(elements("plain") == elements(HOSTILE));
    let name = format!("public.{}", printable(HOSTILE));
    assert_eq!(browser.texts(".blocks figcaption b"), [&*name]);
    assert_eq!(browser.each(".blocks [role=img]", "it.ariaLabel"), [&*name]);
    assert!(browser.texts("td").contains(&name));
    assert!(browser.texts("pre").iter().any(|command| command.contains("<script>")));
    assert_eq!(browser.texts("script, img, a, link, iframe"), [""; 0]);

    let refusal = "new Promise(done => {
        document.onsecuritypolicyviolation = it => done(it.effectiveDirective);
        new Image().src = 'picture.png';
    })";
    assert_eq!(browser.evaluate(refusal), "img-src");
}

#[test]
fn any_trace_fits_a_phone_in_the_light_and_in_the_dark() {
    let mut browser = Browser::start();
    let phone = json!({"width": 360, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    browser.ask("Emulation.setDeviceMetricsOverride", phone);
    for incident in [
        Incident { name: HOSTILE, fixed: false, ..Incident::default() },
        Incident { ticks: 1, tick_nanos: SECOND * 3 / 10, ..Incident::default() },
        Incident { ticks: 1008, tick_nanos: 600 * SECOND, prefetches: 8, ..Incident::default() },
        Incident { prefetches: 0, ..Incident::default() },
    ] {
        let page = page(&incident);
        assert!(!page.contains("NaN") && !page.contains("inf%"));
        browser.open(&page);
        assert_eq!(browser.each("html", "it.scrollWidth <= it.clientWidth"), [true]);
        assert_eq!(browser.texts("#charts .chart:not(.stages)").len(), 4);
        let apart = "[...it.querySelectorAll('.tick')]
            .map(tick => tick.getBoundingClientRect()).filter(box => box.width)
            .every((box, at, all) => all.length > 1 && (!at || box.left > all[at - 1].right))";
        assert!(browser.each(".chart", apart).iter().all(|apart| *apart == true), "{} ticks", incident.ticks);
    }
    let mut brightness = |media, scheme| {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.ask("Emulation.setEmulatedMedia", json!({"media": media, "features": features}));
        browser.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)").as_u64().unwrap()
    };
    assert!(brightness("screen", "light") > 200 && brightness("screen", "dark") < 50);
    assert!(brightness("print", "dark") > 200);
}
