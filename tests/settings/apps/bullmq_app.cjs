// A small BullMQ app. With an argument it adds the jobs that it lists, and without one it is a worker.
const { readFileSync } = require("node:fs");
const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");

const connection = { url: process.env.REDIS_URL };
const queueName = "jobs";
const log = new Redis(process.env.REDIS_URL);

async function processor({ data: { name, url } }) {
  await log.rpush("log", JSON.stringify(["start", name, Date.now() / 1000]));
  const response = await fetch(url);
  await log.rpush("log", JSON.stringify(["end", name, Date.now() / 1000]));
  if (!response.ok) throw new Error(`status ${response.status}`);
}

const pasted = (file, then = "") => eval(`(async () => { ${readFileSync(file, "utf8")}\n${then} })()`);

async function produce(jobs) {
  const add = await pasted("queue.js", 'return typeof add === "function" ? add : queue.add.bind(queue);');
  for (const [job, name, url] of jobs) await add(job, { name, url });
  process.exit(0);
}

if (process.argv[2]) produce(JSON.parse(process.argv[2]));
else pasted("worker.js");
