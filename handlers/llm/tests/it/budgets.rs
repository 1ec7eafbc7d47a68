//! Reserving and settling.

use serde_json::json;
use tenure_kernel::{ErrorKind, Meter, Outlet, Reason, Request};
use tenure_llm::{Api, COST, Prices};

use crate::support::{APIS, World, ask};
use crate::upstream::{Answer, Upstream};

#[tokio::test]
async fn g08_a_call_that_does_not_fit_is_never_sent() {
    let world = World::new(Api::OpenAi).budget(Meter::TOKENS, 300);
    let long = json!([{"role": "user", "content": "word ".repeat(400)}]);
    for extra in [
        json!({"max_tokens": 400}),
        json!({"max_completion_tokens": 100, "n": 3}),
        json!({"n": u64::MAX}),
        json!({"messages": long}),
    ] {
        let error = world.call(extra).await.unwrap_err();
        assert_eq!((error.kind(), error.effect_started()), (ErrorKind::OverBudget, Some(false)));
    }
    assert!(world.upstream.seen().is_empty());
    assert_eq!(world.scope.remaining(Meter::TOKENS), Some(300));
}

#[tokio::test]
async fn g08_a_small_budget_lowers_an_unstated_limit_and_is_settled_by_usage() {
    for api in APIS {
        let world = World::new(api).budget(Meter::TOKENS, 100);
        world.call(json!({})).await.unwrap();
        assert!((70..90).contains(&world.sent()["max_tokens"].as_u64().unwrap()));
        assert_eq!(world.scope.remaining(Meter::TOKENS), Some(100 - 18));
    }
}

#[tokio::test]
async fn the_hosts_cap_goes_upstream_with_room_for_thinking() {
    let world = World::with(Api::Anthropic, |model| model.max_output_tokens = 2000);
    world.call(json!({"max_tokens": 9000, "thinking": {"budget_tokens": 8000}})).await.unwrap();
    let sent = world.sent();
    assert_eq!(
        (&sent["max_tokens"], &sent["thinking"]["budget_tokens"]),
        (&json!(2000), &json!(1999))
    );
}

#[tokio::test]
async fn an_image_is_not_counted_as_text() {
    let data = "QUJD".repeat(50_000);
    for (api, image) in [
        (Api::OpenAi, json!({"image_url": {"url": format!("data:image/png;base64,{data}")}})),
        (Api::Anthropic, json!({"source": {"data": data, "media_type": "image/png"}})),
    ] {
        let world = World::new(api).budget(Meter::TOKENS, 2000);
        world.call(json!({"messages": [{"role": "user", "content": [image]}]})).await.unwrap();
        assert!(world.sent()["max_tokens"].as_u64().unwrap() < 400);
    }
}

#[tokio::test]
async fn g08_neither_text_nor_a_long_file_passes_for_an_image() {
    let data = "QUJD".repeat(100_000);
    let url = format!("data:image/png;base64,{data}");
    let world = World::new(Api::Anthropic).budget(Meter::TOKENS, 2000);
    for block in [
        json!({"type": "tool_use", "input": {"image_url": {"url": url}}}),
        json!({"type": "tool_use", "input": {"data": data}}),
        json!({"source": {"data": data, "media_type": "text/plain"}}),
        json!({"source": {"data": data, "media_type": "application/pdf"}}),
        json!({"file": {"file_data": data}}),
    ] {
        let error = world.call(json!({"messages": [{"content": [block]}]})).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OverBudget);
    }
}

#[tokio::test]
async fn g08_calls_at_once_do_not_share_the_slack_of_their_estimates() {
    for meter in [Meter::TOKENS, COST] {
        let world = World::with(Api::OpenAi, |model| model.prices = Some(Prices::new(1.0, 1.0)));
        let world = world.budget(meter, 5000);
        // About 1,000 tokens by the estimate, and 3,000 at worst.
        let dense = json!({"max_tokens": 1, "messages": [{"content": "\u{a66e}".repeat(1000)}]});
        let mut calls = Vec::new();
        for count in 1..=2 {
            world.upstream.then(Answer::Hang);
            let request = Request::value(world.method, dense.clone());
            calls.push(tokio::spawn(world.scope.dispatch(request)));
            world.wait(Upstream::wait_for_requests, count).await;
        }
        assert_eq!(world.call(dense).await.unwrap_err().kind(), ErrorKind::OverBudget);
    }
}

#[tokio::test]
async fn g05_g08_a_cancelled_plain_call_is_dropped_and_pays_for_its_whole_output_limit() {
    for api in APIS {
        let world = World::new(api);
        world.upstream.then(Answer::Hang);
        let call =
            world.scope.dispatch(Request::value(world.method, ask(json!({"max_tokens": 500}))));
        let (revoker, outcome) = (call.revoker(), tokio::spawn(call));
        world.wait(Upstream::wait_for_requests, 1).await;
        revoker.revoke(Reason::Cancelled);
        assert_eq!(outcome.await.unwrap().unwrap_err().effect_started(), Some(true));
        world.wait(Upstream::wait_for_drops, 1).await;
        assert_eq!(world.spent(), 18 + 500);
    }
}

#[tokio::test]
async fn g05_g08_a_cancelled_stream_is_dropped_and_pays_for_what_came() {
    // Two pieces of six bytes, after input that is estimated or reported.
    for (api, events, input) in [(Api::OpenAi, 3, 18), (Api::Anthropic, 5, 11)] {
        let world = World::new(api);
        world.upstream.then(Answer::Stall(events));
        let (outlet, mut progress) = Outlet::new(1 << 20, 1 << 20);
        let request = Request::value(world.method, ask(json!({"stream": true})));
        let call = world.scope.dispatch(request.outlet(&outlet, 0));
        let (revoker, outcome) = (call.revoker(), tokio::spawn(call));
        for _ in 0..events {
            progress.recv().await.unwrap();
        }
        revoker.revoke(Reason::Closed);
        outcome.await.unwrap().unwrap_err();
        world.wait(Upstream::wait_for_drops, 1).await;
        assert_eq!(world.spent(), input + 4);

        world.upstream.then(Answer::Cut(events));
        world.stream(json!({})).await.0.unwrap_err();
        assert_eq!(world.spent(), 2 * (input + 4));
    }
}

#[tokio::test]
async fn g08_cost_follows_the_prices_and_the_cache() {
    let mut prices = Prices::new(2.0, 10.0);
    (prices.cache_read, prices.cache_write) = (0.5, 3.0);
    let openai = json!({"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}});
    let anthropic = json!({"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 4});
    let written = json!({"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cache_write_tokens": 20}});
    let step = |kind| json!({"type": kind, "input_tokens": 10, "output_tokens": 5});
    let compacted = json!({"input_tokens": 10, "output_tokens": 5, "iterations": [step("compaction"), step("message")]});
    for (api, usage, tokens, cost) in [
        (Api::OpenAi, openai, 35, 80),
        (Api::Anthropic, anthropic, 39, 92),
        (Api::OpenAi, written, 35, 130),
        (Api::Anthropic, compacted, 30, 140),
    ] {
        let world = World::with(api, |model| model.prices = Some(prices)).budget(COST, 1000);
        let refused = world.call(json!({"max_tokens": 100})).await.unwrap_err();
        assert_eq!((refused.detail("meter"), world.spent()), (Some(&json!("cost")), 0));

        let reply = json!({"choices": [], "content": [], "usage": usage});
        world.upstream.then(Answer::Raw("application/json", reply.to_string()));
        world.call(json!({})).await.unwrap();
        assert_eq!((world.spent(), world.scope.remaining(COST)), (tokens, Some(1000 - cost)));
    }
}

#[tokio::test]
async fn g10_neither_missing_prices_nor_missing_usage_make_a_call_free() {
    let unpriced = World::new(Api::OpenAi).budget(COST, 1000);
    assert_eq!(unpriced.call(json!({})).await.unwrap_err().code(), Some("not_configured"));
    for price in [f64::NAN, -1.0] {
        let odd = World::with(Api::OpenAi, |model| model.prices = Some(Prices::new(price, 1.0)));
        assert_eq!(odd.call(json!({})).await.unwrap_err().code(), Some("not_configured"));
    }

    let world = World::new(Api::OpenAi);
    let reply = json!({"choices": [{"message": {"content": "abc".repeat(100)}}]});
    world.upstream.then(Answer::Raw("application/json", reply.to_string()));
    world.call(json!({})).await.unwrap();
    assert!((110..200).contains(&world.spent()));
}

#[tokio::test]
async fn g08_usage_beyond_the_budget_revokes_its_scope() {
    let world = World::new(Api::OpenAi).budget(Meter::TOKENS, 100);
    let reply = json!({"choices": [], "usage": {"prompt_tokens": 500, "completion_tokens": 1}});
    world.upstream.then(Answer::Raw("application/json", reply.to_string()));
    assert_eq!(world.call(json!({})).await.unwrap_err().reason(), Some(Reason::Budget));
}
