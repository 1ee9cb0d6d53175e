// BullMQ for a real run. `work` runs the scenario's jobs as the runner directs (see loadgen/jobs).
// `produce` adds the jobs that Locust writes to its standard input, a JSON list to a line.
const http = require("node:http");
const { createRequire } = require("node:module");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

const given = JSON.parse(process.env.LOADGEN_SETTINGS);
const { Queue, Worker, UnrecoverableError } = createRequire(`${given.packages}/`)("bullmq");
const place = { connection: { url: given.broker }, prefix: given.prefix };
const agent = new http.Agent({ keepAlive: true, maxFreeSockets: Infinity });

function crash(error) {
  console.error(`Error: ${error.message}`);
  process.exit(1);
}

function post(handler, message) {
  return new Promise((resolve) => {
    const request = http.request(`${given.control}/${handler}`, { method: "POST", agent }, (response) => {
      let body = "";
      response.on("data", (chunk) => (body += chunk)).on("end", () => resolve(JSON.parse(body)));
    });
    request.on("error", crash).end(JSON.stringify(message));
  });
}

function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

// Blocks the event loop, as a job's own code does.
function burn(seconds) {
  const began = cpuSeconds();
  while (cpuSeconds() - began < seconds);
  return cpuSeconds() - began;
}

async function laneFails(ticket, step, lane) {
  for (;;) {
    const advice = await post("call", { ticket, step, lane });
    if (!advice.again) return advice.failed;
    if (advice.sleep_s) await sleep(advice.sleep_s * 1000);
  }
}

async function perform(job) {
  const { instance } = given;
  const { ticket, steps } = await post("start", { instance, job: job.id, retries: job.attemptsMade, pid: process.pid });
  let cpu_s = 0;
  for (const [kind, value, lanes] of steps) {
    if (kind === "cpu") cpu_s += burn(value);
    else if (kind === "wait") await sleep(value * 1000);
    else {
      const failures = await Promise.all(Array.from({ length: lanes }, (_, lane) => laneFails(ticket, value, lane)));
      if (failures.includes(true)) break;
    }
  }
  const verdict = await post("end", { ticket, cpu_s });
  if (verdict.too_old) throw new UnrecoverableError("too old to retry");
  if (verdict.outcome !== "ok") throw Object.assign(new Error("the attempt failed"), verdict);
}

async function work() {
  const worker = new Worker(given.queue, perform, {
    ...place,
    ...given.options,
    concurrency: given.concurrency,
    autorun: false,
    settings: { backoffStrategy: (attempts, type, error) => Math.round(error.delay_s * 1000) },
  });
  worker.on("error", (error) => console.error(error.message));
  if (given.drains) process.on("SIGTERM", () => worker.close().then(() => process.exit(0)));
  await worker.waitUntilReady();
  await post("ready", { instance: given.instance });
  await worker.run();
}

async function produce() {
  const queue = new Queue(given.queue, place);
  await queue.waitUntilReady();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    await queue.addBulk(JSON.parse(line));
    console.log("added");
  }
  process.exit(0);
}

({ work, produce })[process.argv[2]]().catch(crash);
