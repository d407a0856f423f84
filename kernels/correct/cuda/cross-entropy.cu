#include "../../portable/cross-entropy.h"
