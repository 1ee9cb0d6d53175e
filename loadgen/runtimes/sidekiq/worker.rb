# A Sidekiq job that does as the runner directs (see loadgen/jobs). Sidekiq itself fetches, retries and stops.
require "json"
require "socket"
require "uri"
require "sidekiq/scheduled"

GIVEN = JSON.parse(ENV.fetch("LOADGEN_SETTINGS"))

module Control
  URL = URI(GIVEN["control"])
  IDLE = []

  def self.post(handler, **message)
    socket = IDLE.pop || TCPSocket.new(URL.host, URL.port)
    body = JSON.generate(message)
    socket.write("POST #{URL.path}/#{handler} HTTP/1.1\r\nHost: #{URL.host}\r\nContent-Length: #{body.bytesize}\r\n\r\n#{body}")
    answer = JSON.parse(socket.read(socket.gets("\r\n\r\n")[/Content-Length: (\d+)/, 1].to_i))
    IDLE.push(socket)
    answer
  ensure
    socket&.close unless answer
  end
end

class AttemptFailed < StandardError
  attr_accessor :delay_s
end

class ScenarioJob
  include Sidekiq::Worker
  attr_accessor :retries

  sidekiq_retry_in { |_, error| [error.delay_s.ceil, 1].max } unless GIVEN["own_backoff"]

  def perform
    began = cpu_seconds
    ticket, steps = Control.post("start", instance: GIVEN["instance"], job: jid, retries: retries, pid: Process.pid)
      .values_at("ticket", "steps")
    steps.each do |kind, value, lanes|
      case kind
      when "cpu" then burn(value)
      when "wait" then sleep(value)
      else break if calls_fail?(ticket, value, lanes)
      end
    end
    verdict = Control.post("end", ticket: ticket, cpu_s: cpu_seconds - began)
    return if verdict["outcome"] == "ok" || verdict["too_old"]
    raise AttemptFailed.new.tap { |error| error.delay_s = verdict["unjittered_s"] }
  rescue Sidekiq::Shutdown
    Control.post("end", ticket: ticket, cpu_s: cpu_seconds - began, interrupted: true)
    raise
  end

  private

  def cpu_seconds
    Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
  end

  # Pure Ruby, so under the GVL.
  def burn(seconds)
    deadline = cpu_seconds + seconds
    200.times {} while cpu_seconds < deadline
  end

  def calls_fail?(ticket, step, lanes)
    return lane_fails?(ticket, step, 0) if lanes == 1
    Array.new(lanes) { |lane| Thread.new { lane_fails?(ticket, step, lane) } }.map(&:value).any?
  end

  def lane_fails?(ticket, step, lane)
    loop do
      advice = Control.post("call", ticket: ticket, step: step, lane: lane)
      return advice["failed"] unless advice["again"]
      sleep(advice["sleep_s"]) if advice["sleep_s"] > 0
    end
  end
end

class CountRetries
  def call(job, payload, _queue)
    job.retries = payload.fetch("retry_count", -1) + 1
    yield
  end
end

# A process first polls after two to three of its default intervals. A shortened interval shortens that too.
module ScaledFirstPoll
  def initial_wait
    @sleeper.pop(timeout: GIVEN["poll_every_s"] * (2 + rand))
  rescue Timeout::Error
  end
end

Sidekiq.configure_server do |config|
  options = config.respond_to?(:[]=) ? config : config.options
  if GIVEN["poll_every_s"] != options[:average_scheduled_poll_interval]
    options[:average_scheduled_poll_interval] = GIVEN["poll_every_s"]
    Sidekiq::Scheduled::Poller.prepend(ScaledFirstPoll)
  end
  options[:timeout] = GIVEN["stop_timeout_s"]
  config.redis = {url: GIVEN["broker"]}
  config.logger.level = Logger::ERROR
  config.server_middleware { |chain| chain.add(CountRetries) }
  config.on(:startup) do
    Signal.trap("TERM", "SYSTEM_DEFAULT") unless GIVEN["drains"]
    Control.post("ready", instance: GIVEN["instance"])
  end
end
