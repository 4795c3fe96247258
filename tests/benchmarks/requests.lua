-- Has wrk send the requests of a file, which are separated by zero bytes, in turn.
local requests, sent = {}, 0

function init(args)
  for text in io.open(args[1], 'rb'):read('*a'):gmatch('(%Z+)%z') do requests[#requests + 1] = text end
  print('ready')
  io.stdout:flush()
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
