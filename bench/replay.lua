-- A wrk script that sends one request for each line of a file, round and round, and reports in JSON.
-- Arguments: the file of targets, a file of what follows a target, the method, and a mean pause in milliseconds.
-- It connects once a byte arrives in the pipe named "gate".
-- In what follows a target, {n} becomes four digits that differ from one request to the next.
local requests, at, has_lapped = {}, 0, false

local function say(word)
  print(word)
  io.stdout:flush()
end

function init(args)
  local pieces = {}
  for piece in (assert(io.open(args[2], "rb")):read("*a") .. "{n}"):gmatch("(.-){n}") do
    pieces[#pieces + 1] = piece
  end
  -- Built ahead, so that wrk spends its core on sending.
  for target in io.lines(args[1]) do
    requests[#requests + 1] = args[3] .. " " .. target .. table.concat(pieces, string.format("%04x", #requests % 65536))
  end
  local pause = tonumber(args[4])
  if pause > 0 then
    -- wrk counts in whole milliseconds; rounding at random keeps the mean.
    delay = function() return math.floor(math.random() * 2 * pause + math.random()) end
  end
  say("ready")
  assert(io.open("gate")):read(1)
end

function request()
  if at == #requests and not has_lapped then
    has_lapped = true
    say("lapped")
  end
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "seconds": %f, "not_2xx": %d, "lost": %d, "p50_us": %d, "p99_us": %d}\n',
    summary.requests, summary.duration / 1e6, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end
