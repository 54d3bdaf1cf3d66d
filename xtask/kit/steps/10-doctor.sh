# What the drivers on this machine offer.
show doctor "$KIT/bin/graphloop" doctor
