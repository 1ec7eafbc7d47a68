// Works through a plan, and prints `[step, outcome, text]` for each reply.

async function sequence(plan, first) {
  let id;
  for (let index = first; index === first || plan[index]?.follows; index++) {
    const { method, params, cancel_ms } = plan[index];
    const signal = cancel_ms === null ? undefined : AbortSignal.timeout(cancel_ms);
    try {
      const result = await host.call(method, JSON.parse(params.replace("$ID", id)), { signal });
      console.log(JSON.stringify([index, "ok", JSON.stringify(result)]));
      id ??= result.id;
    } catch (error) {
      if (!(error instanceof HostError)) throw error;
      console.log(JSON.stringify([index, error.kind, error.message]));
      return;
    }
  }
}

async function work(text, window) {
  const plan = JSON.parse(text);
  const firsts = [...plan.keys()].filter((index) => !plan[index].follows);
  const worker = async () => {
    while (firsts.length > 0) await sequence(plan, firsts.shift());
  };
  await Promise.all(Array.from({ length: window }, worker));
}
