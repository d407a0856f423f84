#include "../portable/fused.h"
