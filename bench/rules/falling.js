// Values that only fall, so that no event passes the bound of an earlier one.
module.exports = () => (index) => ({ ts: index, value: -index });
