"""The words by which `shapes` judges a label or a name."""

from agentguard.privacy.spelling import words

# Without separators. Each may also end in `id`. A person's id and a session's are not here: one
# may be a login or a national number, and the other may open an account. A `task` or a
# `request` is as often what the user asked for, and a `job` is what they do for a living.
SAFE_KEYS = words("""
    customer tenant org organization organisation team workspace project plan tier
    env environment stage region deployment service app application feature workflow agent graph
    assistant model modelname provider channel locale language experiment variant demo
    version appversion agentversion promptversion modelversion release build commit revision
    thread conversation trace correlation run requestid jobid taskid
""")

# Besides the keys that mark a value in text. These need no look at the value, and may stand
# anywhere in a label's key.
TELLING_KEYS = words("""
    email mail address addr sin nin license licence taxid nationalid card cc pin birth ip ipaddress
    fullname token diagnosis
""")

# `email_template` and `card_type` say what kind of thing it is, not whose.
CATEGORY_KEYS = words("type kind template version provider status count limit budget method brand")

PERSON_KEYS = words("""
    user person patient contact employee member author owner sender recipient caller guest student
    candidate assignee requester reviewer manager by applicant attendee cardholder claimant
    participant passenger resident signer spouse traveler traveller visitor
""")

# A `customer` may be a company, but `customer_name` is taken for a person's.
NAME_OWNERS = PERSON_KEYS | words("""
    first last full given family middle maiden preferred display legal real customer client holder
""")

TEXT_KEYS = words("""
    query question prompt input output message text comment note notes subject title description
    summary answer body content search
""")

ID_WORDS = words("""
    id order ticket invoice job build run request req task thread session trace batch issue case
    sku shipment transaction txn timestamp ts time seed version
""")

SENTENCE_WORDS = words("""
    i me my mine we our you your he him his she her they their is am are was were has have had
    does did can could would should please what why how who when where hello hi thanks dear
""")

# Common given names and surnames, less those that are also words or the names of models.
NAMES = words("""
    aaron abdul abdullah abigail adrian ahmad ahmed aisha akira alan albert alberto alejandro alex
    alexander alexandra alexei alfred ali alice alicia alison amanda amelia amir amit amy ana ananya
    andre andrea andreas andrei andrew andy angela anil anita ann anna anne anthony antonio arjun
    arthur ashley barbara beatriz ben benjamin beth betty bianca bob bobby brandon brenda brian
    bruce bruno camila carl carla carlos carmen carol caroline carolyn catherine charles charlie
    charlotte cheryl chloe chris christian christina christine christopher cindy claire clara
    claudia craig cynthia dan daniel daniela danielle dave david deborah debra deepak denise dennis
    diana diane diego dmitri donald donna dorothy douglas dylan eduardo edward elena elizabeth ella
    ellen emily emma eric erik erin ethan eugene evelyn fatima felix fernando fiona francesca
    francesco francisco francois fred gabriel gabriela gary george gerald giovanni giulia giuseppe
    gloria greg gregory hannah hans harold harry hassan heather helen henry hiroshi hussein ian
    ibrahim igor ingrid irene irina isaac isabel isabella ivan jack jacob jacqueline jacques jake
    james jamie jane janet janice jason javier jean jeff jeffrey jennifer jenny jeremy jerry jesse
    jessica jill jim jimmy joan joanna joao joe johan johann john johnny jonathan jorge jose joseph
    josh joshua joyce juan judith judy julie justin karen karl kate katherine kathleen kathryn kathy
    katie keith kelly kenji kenneth kevin kim kimberly klaus kyle larry lars laura lauren lawrence
    leah leila liam linda lisa lori louis louise luca lucas lucia lucy luis luke manuel marco
    marcus margaret maria marie marilyn mario marta martha martin mary mateo matt matthew megan
    mehmet melissa michael michelle miguel mike mohamed mohammad mohammed monica muhammad mustafa
    nadia nancy natalia natalie natasha nathan neha nicholas nick nicolas nicole nikolai nina noah
    olga oliver olivia omar oscar pablo pamela patricia patrick paul paula pedro peter philip pierre
    pooja priya rachel rafael rahul raj rajesh ralph ravi raymond rebecca ricardo richard rick rita
    robert roberto roger ronald rosa roy russell ruth ryan sally samantha samuel sandra sanjay sara
    sarah scott sean sergei sergio sharon shirley simon sofia sophia sophie stefan stephanie stephen
    steve steven sunil susan sven takashi tanya teresa terry theresa thomas tim timothy tina todd
    tom tony tyler valentina vanessa victor victoria vijay vikram vincent vladimir walter wayne
    wendy william wolfgang yuki yusuf zachary zoe
    adams allen anderson bailey campbell chen clark collins davis doe edwards evans fernandez garcia
    gomez gonzalez gupta harris hernandez huang ivanov jackson johnson jones khan kowalski kumar lee
    lewis liu lopez martinez miller mitchell moore morris mueller muller murphy nelson nguyen patel
    perez phillips ramirez roberts robinson rodriguez rossi sanchez santos sato schmidt sharma silva
    singh stewart suzuki tanaka taylor thompson torres wang williams wilson yang zhang
""")

_BUSINESS_WORDS = words("""
    account admin agent ai analysis analyst analyze answer api app assistant audit bank batch
    billing bot build call chain chat check checkout claim classifier classify cloud co code coder
    company corp corporation create crew critic customer daily data database db delete demo desk
    dev doc document editor email engine engineer enterprise eval expert export extract fetch file
    find flow free generate generator get global gmbh graph group handler health help import inc
    index industries insurance invoice job lab limited llc llm load lookup ltd manager market model
    monthly nightly onboarding order parse parser payment pipeline plan planner plc premium pro
    process product production qa query rag read refund report request research researcher
    retriever review reviewer router run sale scraper search send service software solution sql
    staging step summarize summarizer summary supervisor support sync system task team tech
    technologies test ticket tier tool travel triage trial update user weather web weekly worker
    workflow write writer east west north south united
""")


def is_business_word(word: str) -> bool:
    return word in _BUSINESS_WORDS or word.removesuffix("s") in _BUSINESS_WORDS
