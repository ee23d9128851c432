-- What `require "eddy.cep"` gives: rules, the members that they wait for, and matchers.
local calls = require "eddy.rule.calls"
local matchers = require("eddy.value.pattern").matchers
local member = require "eddy.rule.member"

return {
  rule = require("eddy.rule").declare,
  wait = calls.wait,
  collect = calls.collect,
  now = calls.now,
  exclusive = calls.exclusive,
  all = member.all,
  any = member.any,
  seq = member.seq,
  no = member.no,
  on = member.on,
  predicate = require("eddy.value.pattern").compile,
  ne = matchers.ne,
  gt = matchers.gt,
  ge = matchers.ge,
  lt = matchers.lt,
  le = matchers.le,
  one_of = matchers.one_of,
  none_of = matchers.none_of,
  has = matchers.has,
  like = matchers.like,
  regex = matchers.regex,
  contains = matchers.contains,
  starts_with = matchers.starts_with,
  ends_with = matchers.ends_with,
  cidr = matchers.cidr,
  present = matchers.present,
  absent = matchers.absent,
}
