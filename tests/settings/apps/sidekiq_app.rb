# A small Sidekiq app. Run as a script, it enqueues the jobs that its argument lists.
require "json"
require "net/http"
require "sidekiq"

load "./sidekiq.rb" if File.exist?("sidekiq.rb")

class Routine
  include Sidekiq::Worker

  def perform(name, url)
    log("start", name)
    response = Net::HTTP.get_response(URI(url))
    log("end", name)
    response.value
  end

  def log(event, name)
    Sidekiq.redis { |redis| redis.call("RPUSH", "log", [event, name, Time.now.to_f].to_json) }
  end
end

class Urgent < Routine
end

load "./job_classes.rb" if File.exist?("job_classes.rb")

if $PROGRAM_NAME == __FILE__
  JSON.parse(ARGV[0]).each { |job, name, url| Object.const_get(job).perform_async(name, url) }
end
