//! Progress, and the room that a caller has for results.

use crate::support::*;

fn park(scope: &Scope, outlet: &Outlet, tag: u64) -> Parked {
    Parked::by(|script| scope.dispatch(Request::value("test.run", script).outlet(outlet, tag)))
}

#[apply(paused_test)]
async fn g04_progress_carries_its_tag_and_never_follows_the_reply() {
    let (_kernel, root) = boot(builder());
    let (outlet, mut progress) = Outlet::new(100, 0);
    let request = park(&root, &outlet, 7);
    let cx = request.cx.clone();
    assert_eq!((cx.wants_progress(), cx.max_result_bytes()), (true, Some(100)));
    cx.progress(json!("half")).await.unwrap();
    request.succeed().await.unwrap();

    assert_revoked(&cx.progress(json!("late")).await.unwrap_err(), Reason::Settled);
    let sent = progress.try_recv().unwrap();
    assert_eq!((sent.tag, sent.value), (7, json!("half")));
    assert!(progress.is_empty());
}

#[apply(paused_test)]
async fn progress_that_nobody_listens_to_is_discarded() {
    let (_kernel, root) = boot(builder());
    let (deaf, _) = Outlet::new(100, 0);
    for request in [root.park(), park(&root, &deaf, 0)] {
        assert!(!request.cx.wants_progress());
        request.cx.progress(json!(1)).await.unwrap();
    }
    let request = root.park();
    request.cx.reserve_reply(usize::MAX).await.unwrap();
    assert_eq!(request.cx.max_result_bytes(), None);
}

#[apply(paused_test)]
async fn g14_progress_waits_for_a_caller_who_is_32_values_behind_and_a_cancel_does_not() {
    let (_kernel, root) = boot(builder());
    let (outlet, mut progress) = Outlet::new(100, 0);
    let chatty = script(|cx| async move {
        for step in 0..1000 {
            cx.progress(json!(step)).await?;
        }
        Ok(json!(null))
    });
    let call = root.dispatch(Request::value("test.run", chatty).outlet(&outlet, 0));
    for step in 0..2 {
        idle().await;
        assert_eq!((progress.len(), progress.try_recv().unwrap().value), (32, json!(step)));
    }
    call.cancel();
    assert_eq!(timed(call).await.1, 0);
}

#[apply(paused_test)]
async fn g14_a_result_over_the_limit_becomes_a_short_error() {
    let (_kernel, root) = boot(builder());
    let (outlet, _) = Outlet::new(5, 0);
    let send = |request: Request<'_>| root.dispatch(request.outlet(&outlet, 0));
    for request in
        [Request::text("test.echo", "123456"), Request::value("test.echo", json!("1234"))]
    {
        let error = send(request).await.unwrap_err();
        let message = "the reply is 6 bytes, and the limit is 5; ask for less at a time";
        assert_error(&error, ErrorKind::TooLarge, message);
        assert_eq!(error.detail("limit"), Some(&json!(5)));
    }
    for request in
        [Request::text("test.echo", "\"123\""), Request::value("test.echo", json!("123"))]
    {
        assert_eq!(send(request).await.unwrap().take_text(), "\"123\"");
    }
}

#[apply(paused_test)]
async fn g14_room_is_held_until_the_reply_is_dropped() {
    let (_kernel, root) = boot(builder());
    let (outlet, _) = Outlet::new(100, 4096);
    let [first, second, third] = [0, 1, 2].map(|tag| park(&root, &outlet, tag));
    first.cx.reserve_reply(2049).await.unwrap();
    second.cx.reserve_reply(1024).await.unwrap();
    assert!(third.cx.reserve_reply(1).now_or_never().is_none());

    let mut reply = first.succeed().await.unwrap();
    assert_eq!(reply.take_text(), "\"done\"");
    assert!(reply.holds_room() && reply.unfinished().is_empty());
    assert!(third.cx.reserve_reply(1).now_or_never().is_none());
    drop(reply);
    third.cx.reserve_reply(3072).await.unwrap();

    // A failure gives its room back, and asking again replaces what is held.
    second.fail().await;
    third.cx.reserve_reply(usize::MAX).await.unwrap();
}

#[apply(paused_test)]
async fn an_outlet_can_have_no_room_or_more_than_can_be_counted() {
    let (_kernel, root) = boot(builder());
    for room in [0, usize::MAX] {
        let (outlet, _) = Outlet::new(usize::MAX, room);
        let request = park(&root, &outlet, 0);
        request.cx.reserve_reply(usize::MAX).await.unwrap();
        request.succeed().await.unwrap();
    }
}

#[apply(paused_test)]
async fn g14_a_doors_envelope_counts_against_the_limit() {
    let (_kernel, root) = boot(builder());
    let (outlet, _) = Outlet::new(10, 0);
    let send = |envelope| {
        let room = script(|cx| async move { Ok(json!(cx.max_result_bytes())) });
        root.dispatch(Request::value("test.run", room).outlet(&outlet, 0).envelope(envelope))
    };
    assert_eq!(send(9).await.unwrap().into_value(), Ok(json!(1)));
    for envelope in [10, usize::MAX] {
        assert_eq!(send(envelope).await.unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[apply(paused_test)]
async fn g14_large_results_that_reserved_no_room_are_refused_while_too_many_are_unread() {
    const SMALL: usize = 64 << 10;
    let (_kernel, root) = boot(builder());
    let (outlet, _) = Outlet::new(usize::MAX, 70_000);
    let text = |bytes: usize| json!("x".repeat(bytes - 2));
    let send = |bytes| root.dispatch(Request::value("test.echo", text(bytes)).outlet(&outlet, 0));
    let mut unread = Vec::new();
    for _ in 0..3 {
        unread.push(send(70_000).await.unwrap());
    }
    assert!(unread.iter().all(Reply::holds_room));

    let message = "the result was dropped, since 210000 bytes of replies are unread; read them";
    assert_error(&send(SMALL + 1).await.unwrap_err(), ErrorKind::Busy, message);
    assert!(!send(SMALL).await.unwrap().holds_room());
    let reserving = park(&root, &outlet, 0);
    reserving.cx.reserve_reply(70_000).await.unwrap();
    reserving.end_with(Ok(text(70_000))).await.unwrap();

    unread.pop();
    send(70_000).await.unwrap();
}

#[apply(paused_test)]
async fn g14_a_fork_has_progress_of_its_own_and_shares_the_room_and_the_backlog() {
    let (_kernel, root) = boot(builder());
    let (outlet, progress) = Outlet::new(1 << 20, 1024);
    let (fork, mut forked) = outlet.fork();
    let (first, second) = (park(&root, &outlet, 1), park(&root, &fork, 2));
    second.cx.progress(json!("half")).await.unwrap();
    assert_eq!((forked.try_recv().unwrap().tag, progress.len()), (2, 0));
    assert_eq!(second.cx.max_result_bytes(), Some(1 << 20));

    first.cx.reserve_reply(1024).await.unwrap();
    assert!(second.cx.reserve_reply(1).now_or_never().is_none());

    let large = || Ok(json!("x".repeat(100 << 10)));
    let _unread = park(&root, &outlet, 3).end_with(large()).await.unwrap();
    assert_eq!(second.end_with(large()).await.unwrap_err().kind(), ErrorKind::Busy);
}

#[apply(paused_test)]
async fn g14_callers_who_never_read_share_one_bound_and_leave_room_for_one_who_does() {
    const MIB: usize = 1 << 20;
    let mut limits = Limits::default();
    limits.max_total_held_bytes = 16 * MIB;
    let (_kernel, root) = boot(builder().limits(limits));
    let (mut unread, mut waiting) = (Vec::new(), None);
    // How many replies of a MiB a new caller gets to leave unread.
    let mut hoard = async || {
        let (outlet, _) = Outlet::new(usize::MAX, 64 * MIB);
        for count in 0.. {
            let request = park(&root, &outlet, 0);
            if request.cx.reserve_reply(MIB).now_or_never().is_none() {
                waiting = Some(request);
                return count;
            }
            unread.push(request.succeed().await.unwrap());
        }
        unreachable!()
    };
    let mut counts = Vec::new();
    for _ in 0..10 {
        counts.push(hoard().await);
    }
    assert_eq!(counts, [8, 1, 1, 1, 1, 1, 1, 1, 1, 0]);

    let (outlet, _) = Outlet::new(usize::MAX, 64 * MIB);
    let large = script(|_| async { Ok(json!("x".repeat(MIB))) });
    let refused = root.dispatch(Request::value("test.run", large).outlet(&outlet, 0)).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Busy);
    let waiting = waiting.unwrap();
    waiting.cx.reserve_reply(MIB / 4).await.unwrap();
    let mut more = std::pin::pin!(waiting.cx.reserve_reply(MIB));
    assert!((&mut more).now_or_never().is_none());
    unread.pop();
    more.await.unwrap();
}

#[apply(paused_test)]
async fn a_handler_learns_whether_its_caller_wants_full_progress() {
    let (_kernel, root) = boot(builder());
    let full = Parked::by(|it| root.dispatch(Request::value("test.run", it).full_progress()));
    assert!(full.cx.wants_full_progress() && !root.park().cx.wants_full_progress());
}

#[apply(paused_test)]
async fn the_preferred_size_of_a_result_is_never_past_the_limit() {
    let (_kernel, root) = boot(builder());
    let (outlet, _progress) = Outlet::new(100, 0);
    let preferred = [40, 400].map(|bytes| {
        let request = |script| Request::value("test.run", script).prefer_result_bytes(bytes);
        let parked = Parked::by(|script| root.dispatch(request(script).outlet(&outlet, 0)));
        parked.cx.preferred_result_bytes()
    });
    assert_eq!(preferred, [Some(40), Some(100)]);
    assert_eq!(root.park().cx.preferred_result_bytes(), None);
}
