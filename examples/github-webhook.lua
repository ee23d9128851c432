-- Receives GitHub's webhooks. It checks each one's signature, drops a repeated delivery, and stores the rest in a queue
-- before it answers. A second loop works through the queue, so a slow or failing job never makes GitHub wait.
--   GITHUB_WEBHOOK_SECRET=... eddy run github-webhook.lua -- [URL]
-- Set the webhook's content type to application/json. github-webhook.sh plays GitHub's part.
local eddy = require "eddy"

local secret = eddy.env "GITHUB_WEBHOOK_SECRET"

local function is_signed(request)
  local expected = "sha256=" .. eddy.crypto.hmac("sha256", secret, request.body)
  return eddy.crypto.equal(request.headers["x-hub-signature-256"], expected)
end

eddy.loop("receive", {
  from = eddy.source.http(eddy.args[1] or "http://127.0.0.1:8080/github", { verify = is_signed }),
  concurrency = 64,
  ordered = false,
  script = function(payload)
    local headers = eddy.event().headers
    -- A redelivery has the id of the first, so the queue drops it. The call returns once the message is on the disk.
    local job = { kind = headers["x-github-event"], payload = payload }
    eddy.write("queue:github", job, { id = headers["x-github-delivery"] })
  end,
})

eddy.loop("work", {
  from = "queue:github",
  where = { kind = "push" },
  script = function(job)
    local push = job.payload
    return { repository = push.repository.full_name, ref = push.ref, commits = #push.commits }
  end,
})
