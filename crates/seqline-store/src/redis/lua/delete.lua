-- Raises the floor to the head, and answers the channel's state.
if head > floor then
  clear()
  save()
end
return state()
