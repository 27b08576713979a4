//! Renders the document: the verification status, each output, and the receipt.

use crate::preview::TablePreview;
use crate::result_directory::{OutputFile, ResultDirectory};
use crate::views::{self, format_count};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strongroom_party::audit::format_utc;
use strongroom_party::receipt::{NO_RECEIPT_MESSAGE, ReceiptBundle};
use strongroom_party::{explain_parameters, explain_stored_models};
use strongroom_protocol::privacy::{ExpectedError, NoisyRelease};

/// Defence in depth: even injected markup could run no script and fetch no resource.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

pub fn render_page(directory: &ResultDirectory) -> Markup {
    let bundle = directory.receipt.as_ref().ok();
    let title = bundle.map_or("Results", |bundle| &bundle.agreement.terms.name);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Strongroom" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.brand { "Strongroom report" }
                    h1 { (title) }
                    @if let Some(bundle) = bundle { (render_byline(bundle)) }
                    (render_status(directory))
                    nav {
                        @for (index, output) in directory.outputs.iter().enumerate() {
                            a href={ "#output-" (index) } { (output.name) }
                        }
                        @if bundle.is_some() { a href="#receipt" { "Receipt" } }
                    }
                }
                main {
                    @for (index, output) in directory.outputs.iter().enumerate() { (render_output(index, output)) }
                    @if let Some(bundle) = bundle { (render_receipt(bundle)) }
                }
                footer { "This page holds the results, and is as secret as they are. The page itself is not signed." }
            }
        }
    }
}

fn render_byline(bundle: &ReceiptBundle) -> Markup {
    let party = bundle.agreement.plan.parties.get(usize::from(bundle.party));
    html! {
        p.note {
            @if let Some(receipt) = bundle.verify() { "Run " (receipt.run) ", " }
            @if let Some(party) = party { "for " b { (party) } ", " }
            "sealed " (format_utc(bundle.signed.entry.time))
        }
    }
}

fn render_status(directory: &ResultDirectory) -> Markup {
    let warnings = directory.list_warnings();
    html! {
        @if directory.has_no_card {
            div.status.unverified {
                strong { "Not verified: there was no card" }
                p { (NO_RECEIPT_MESSAGE) }
            }
        } @else if warnings.is_empty() {
            div.status.verified {
                strong { "✓ The files match their receipt" }
                p {
                    "The card that the receipt names signed exactly these files. Anybody can make a card, so \
                     only " code { "strongroom audit" } ", given the contract, shows that it is the agreed one."
                }
            }
        } @else {
            div.status.unverified role="alert" {
                strong { "✗ Not verified: this may not be what the card released" }
                ul { @for warning in &warnings { li { (warning) } } }
            }
        }
    }
}

fn render_output(index: usize, output: &OutputFile) -> Markup {
    html! {
        section.unverified[output.verification_warning.is_some()] id={ "output-" (index) } {
            div.heading {
                h2 { (output.name) }
                @if let Ok(preview) = &output.preview { span.note { (describe_row_count(preview)) } }
            }
            @if let Some(warning) = &output.verification_warning { p.warning { "Not verified. " (warning) "." } }
            @if let Some(threshold) = output.release.min_group() {
                p.note { "The card withheld whatever describes fewer than " (threshold) " subjects." }
            }
            @if let Some(release) = output.release.as_noisy() { (render_noise_note(release, output)) }
            @match &output.preview {
                Ok(preview) => (views::render_view(preview)),
                Err(error) => p.note { "It cannot be shown: " (error) },
            }
        }
    }
}

fn render_noise_note(release: &NoisyRelease, output: &OutputFile) -> Markup {
    let preview = output.preview.as_ref().ok().filter(|_| output.verification_warning.is_none());
    let columns = preview.into_iter().flat_map(|preview| &preview.columns).zip(&release.columns);
    let without_interval: Vec<&str> = columns
        .filter(|(_, noise)| noise.expected_error != ExpectedError::Exact && noise.margin.is_none())
        .map(|(column, _)| &column.name[..])
        .collect();
    html! {
        p.note {
            b { "This output has noise, for differential privacy with ε = " (release.loss.epsilon_f64()) "." }
            @if preview.is_some_and(|preview| !preview.margins.is_empty()) {
                " A 95% interval covers the noise alone, and not the effect of dropped rows or clamped values."
            }
            @if !without_interval.is_empty() {
                " These columns have noise but no interval: " (without_interval.join(", ")) "."
            }
        }
    }
}

fn describe_row_count(preview: &TablePreview) -> String {
    let total = format_count(preview.total_row_count, "row");
    match preview.is_truncated() {
        true => format!("The first {} of {total}; the file has them all", preview.rows.len()),
        false => total,
    }
}

fn render_receipt(bundle: &ReceiptBundle) -> Markup {
    let terms = &bundle.agreement.terms;
    let plan = &bundle.agreement.plan;
    let entry = &bundle.signed.entry;
    let parameters = &bundle.openings.summary.value.parameters;
    let digests = [
        ("Contract's id", entry.contract),
        ("SHA-256 of its text", terms.text_hash),
        ("Card's factory key", terms.card.factory_key),
        ("Card's device key", terms.card.device_key),
        ("Firmware", terms.card.firmware),
    ];
    html! {
        section #receipt {
            div.heading { h2 { "Receipt" } span.note { "Entry " (entry.number) " of the card's log" } }
            dl.properties {
                dt { "Parties" } dd { (plan.parties.join(", ")) }
                @if !parameters.is_empty() {
                    dt { "Parameters" } dd { (explain_parameters(plan, parameters)) }
                }
                @for line in explain_stored_models(plan, &bundle.openings.summary.value) {
                    dt { "Model" } dd { (line) }
                }
                @for (name, digest) in digests { dt { (name) } dd { code { (hex::encode(digest)) } } }
            }
            p.note {
                "This is what the receipt says of itself. A rehearsal by " code { "strongroom run" }
                " has a throwaway card, and proves nothing to others. The card is emulated, so root on \
                 its machine could read its memory."
            }
        }
    }
}
