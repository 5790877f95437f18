-- Raises the floor to the seq ARGV[2], if the channel has the cursor in ARGV[3] and ARGV[4].
local through, proof = tonumber(ARGV[2]), tonumber(ARGV[3])
if through > floor and through < proof and line_at(proof, ARGV[4]) then
  floor, floor_mark = place_of(lines(through, through)[1])
  drop_below_floor()
  save()
end
